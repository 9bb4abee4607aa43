// How a node's memory is shared among its CPU ranks.
#pragma once

#include <optional>

#include "common/size.h"

namespace rebatch {

struct HostMemory {
  Bytes limit;      // of the node: the least of the job's, the plugin's, the cgroup's and the machine's
  Bytes available;  // now, whoever holds the rest
  Bytes held;       // by this process, page cache aside

  static HostMemory read(std::optional<Bytes> job_limit);
};

// What one rank knows of its own part.
struct RankMemory {
  int local_world;
  Bytes staging = 0;      // one buffer for the node
  Bytes own_staging = 0;  // all of it, or none
  Bytes held_before_passes = 0;
};

// One rank's part of the limit, after what the launcher, the kernel and staging need.
Bytes rank_share(Bytes limit, const RankMemory& rank);

// What a rank's passes may use. `arena` of `memory.held` is theirs already.
Bytes pass_budget(const HostMemory& memory, const RankMemory& rank, Bytes arena);

}  // namespace rebatch
