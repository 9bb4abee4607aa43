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

// One rank's part of the limit, after what the launcher, the kernel and `staging` (one per node) need.
Bytes rank_share(Bytes limit, int local_world, Bytes staging);

// What a rank's passes may use. `arena` of `memory.held` is theirs already, and `own_staging` is the node's.
Bytes pass_budget(const HostMemory& memory, int local_world, Bytes staging, Bytes own_staging, Bytes arena);

}  // namespace rebatch
