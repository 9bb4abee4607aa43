// What the coordinator and the agents say to each other. An agent passes any other message on, either way.
#pragma once

#include <array>
#include <map>

#include "common/job/message.h"
#include "common/size.h"

namespace rebatch::agent {

// A JSON object with a list of the step's GPUs for each node, for steps in which Slurm may not name them all.
inline constexpr const char* kGpusByNodeVariable = "REBATCH_GPUS_BY_NODE";

// PyTorch's settings for its allocator, in the order in which it looks for them.
inline constexpr std::array<const char*, 2> kAllocatorVariables{"PYTORCH_CUDA_ALLOC_CONF",
                                                                "PYTORCH_ALLOC_CONF"};

// Agent to coordinator.

struct Hello {
  std::string secret;
  std::int64_t rank;
  std::string host;
  std::int64_t cores;        // that the agent may run on
  Bytes cgroup_limit;        // 0 if there is none
  std::int64_t slurm_cores;  // that Slurm gave its step on this node; 0 if it does not say
  REBATCH_MESSAGE(Hello, secret, rank, host, cores, cgroup_limit, slurm_cores)
};

struct Usage {
  Bytes held;             // by the worker and its descendants
  Bytes largest;          // by one of them
  Bytes printed;          // so far
  std::string last_line;  // of that, or its end
  REBATCH_MESSAGE(Usage, held, largest, printed, last_line)
};

struct Port {
  int number;
  REBATCH_MESSAGE(Port, number)
};

struct GpuUser {
  std::int64_t gpu;  // as a worker numbers them
  Bytes capacity;
  int pid;
  std::string user;  // empty if the process cannot be seen from here
  Bytes held;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(GpuUser, gpu, capacity, pid, user, held)
};

struct GpuSurvey {
  std::int64_t gpus;
  Bytes held;  // by the worker and its descendants
  std::vector<GpuUser> others;
  Bytes capacity;  // of the GPUs that it uses
  REBATCH_MESSAGE(GpuSurvey, gpus, held, others, capacity)
};

// Sent once no descendant of the worker is left.
struct Exited {
  int status;                // as a shell shows it
  bool ordered;              // the worker still lived when it was told to die
  std::int64_t oom_kills;    // in its cgroup, shortly before
  std::string output;        // the end of it
  double traceback_age = 0;  // seconds since the last traceback began
  REBATCH_MESSAGE(Exited, status, ordered, oom_kills, output, traceback_age)
};

// Each second for which a signal is held back, because the worker is writing a checkpoint.
struct Saving {
  std::string file;
  REBATCH_MESSAGE(Saving, file)
};

// Slurm may signal the tasks and not the batch script.
struct Signalled {
  int signal;
  bool ends_job;  // Slurm's SIGTERM; mpirun sends one too, when a rank has died
  REBATCH_MESSAGE(Signalled, signal, ends_job)
};

// Coordinator to agent.

// Where one of a worker's streams goes, besides its log. By default, to the agent's own as it is.
struct Route {
  std::string file;
  bool hidden = false;               // from the agent's own stream
  std::string prefix;                // of each line there
  std::vector<std::string> matches;  // prefixed lines that have one of these also go to `matches_file`
  std::string matches_file;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Route, file, hidden, prefix, matches, matches_file)
};

// How a worker is asked to save and stop.
enum class StopBy {
  kMessage,  // it gets a socket, over which it speaks common/job/protocol.h
  kSignal,
};

// It travels through widen_bytes().
struct Start {
  std::vector<std::string> argv;
  std::map<std::string, std::string> environment;
  std::string log;
  StopBy stop_by;
  std::string checkpoints;  // a glob; no signal cuts the writing of a file that it matches
  bool expands_segments;    // of PyTorch's allocator, on top of the node's own settings for it
  bool watch_memory;        // report it often enough to enforce a limit
  bool ignores_warnings;    // SIGUSR1 and SIGUSR2, until it sets a handler: some sites send them to every
                            // process
  std::string folder;       // made for the worker
  std::array<Route, 2> routes;
  std::string run_folder;
  double grace;        // seconds to save in, if Slurm ends the job and the coordinator with it
  std::string on_end;  // and the user's command for that case
  std::int64_t hook_timeout;
  REBATCH_MESSAGE(Start, argv, environment, log, stop_by, checkpoints, expands_segments, watch_memory,
                  ignores_warnings, folder, routes, run_folder, grace, on_end, hook_timeout)
};

// Answered with a Port that is free on the agent's node.
struct FindPort {
  std::int64_t attempt;
  REBATCH_MESSAGE(FindPort, attempt)
};

// Answered with a GpuSurvey.
struct SurveyGpus {
  std::int64_t seconds;  // that the driver may take
  REBATCH_MESSAGE(SurveyGpus, seconds)
};

// To the worker's process group, but only SIGKILL to its data loaders. The other descendants die when the
// worker has.
struct Kill {
  int signal;
  double patience = 0;  // seconds for which it may wait for a checkpoint that is being written
  REBATCH_MESSAGE(Kill, signal, patience)
};

// Remove these folders of snapshots.
struct Discard {
  std::vector<std::string> folders;
  REBATCH_MESSAGE(Discard, folders)
};

}  // namespace rebatch::agent
