#pragma once

#include "common/cause.h"
#include "common/job/protocol.h"
#include "launcher/agent/messages.h"
#include "launcher/cause/classifier/finding.h"
#include "launcher/cause/memory_trace.h"

namespace rebatch {

// All that is known of one rank in an attempt that went wrong.
struct RankEvidence {
  std::string host;
  std::string phase;  // empty if the worker does not say
  std::int64_t local_rank = 0;
  Bytes peak_memory = 0;
  Bytes largest_at_peak = 0;  // of its processes
  MemoryTrace trace;
  std::optional<protocol::Failure> report;
  std::optional<agent::Exited> exit;
  bool lost = false;  // its agent went without a word
};

// Why an attempt died.
struct Death {
  Cause cause;
  std::string seen;                  // one plain clause: "the kernel killed rank 3 on node2 for memory"
  std::optional<std::int64_t> rank;  // that has the reason
  std::string phase;
  std::string output;  // that rank's last words, if they are worth showing
  bool final = false;  // no restart can help
  Finding finding;     // what its output told
};

struct AttemptEvidence {
  std::vector<RankEvidence> ranks;
  std::vector<std::int64_t> order;  // in which ranks were first seen in trouble
  std::optional<Death> observed;    // by the coordinator itself: a hang, or a limit that it enforces
  std::vector<std::string> lost_nodes;
  std::string step_output;  // of srun or mpirun
  std::optional<int> step_status;
  std::int64_t own_oom_kills = 0;  // in the coordinator's cgroup
  double seconds = 0;
  // Of a script.
  MemoryTrace gpu_trace;                  // rank 0's
  std::vector<agent::GpuUser> gpu_users;  // on the node where a GPU was full, once the workers had gone
};

// Many ranks report a dead peer, and one has the reason. Evidence outranks text.
Death first_cause(const AttemptEvidence& evidence);

// Of a script whose ranks all exited with status 0: an out-of-memory error that one of them caught and
// printed as its last act, short of the last step.
std::optional<Death> swallowed_oom(const AttemptEvidence& evidence);

// Whether this rank's trouble only echoes another's, so that it pays to wait for the others.
bool is_echo(const RankEvidence& rank);

std::string name_rank(std::int64_t rank, const std::string& host);

}  // namespace rebatch
