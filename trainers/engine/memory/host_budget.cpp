#include "trainers/engine/memory/host_budget.h"

#include <algorithm>

#include "common/cgroup.h"
#include "common/environment.h"

namespace rebatch {
namespace {

// The launcher, srun or mpirun, and the pages of LibTorch's code that must stay in memory.
constexpr Bytes kNodeReserve = 64 * kMiB;
// An agent and MPI's buffers.
constexpr Bytes kRankReserve = 8 * kMiB;
// What a pass takes outside the allocator: kernels compiled on first use, and the next step's examples.
constexpr Bytes kPassSlack = 16 * kMiB;

}  // namespace

HostMemory HostMemory::read(std::optional<Bytes> job_limit) {
  const std::string machine = read_file("/proc/meminfo").value_or("");
  const std::string process = read_file("/proc/self/status").value_or("");
  HostMemory memory{keyed_number(machine, "MemTotal:").value_or(0) * kKiB,
                    keyed_number(machine, "MemAvailable:").value_or(0) * kKiB,
                    keyed_number(process, "RssAnon:").value_or(0) * kKiB};
  const auto lower = [](Bytes& bytes, std::optional<Bytes> bound) {
    bytes = std::min(bytes, bound.value_or(bytes));
  };
  lower(memory.limit, job_limit);
  lower(memory.limit, env_integer(kHostLimitVariable));
  if (const auto cgroup = MemoryCgroup::of()) {
    lower(memory.limit, cgroup->limit());
    lower(memory.available, cgroup->available());
  }
  return memory;
}

Bytes rank_share(Bytes limit, int local_world, Bytes staging) {
  return (limit - limit / 50 - kNodeReserve - staging) / local_world - kRankReserve;
}

Bytes pass_budget(const HostMemory& memory, int local_world, Bytes staging, Bytes own_staging, Bytes arena) {
  const Bytes fixed = std::max<Bytes>(memory.held - own_staging - arena, 0);
  const Bytes by_limit = rank_share(memory.limit, local_world, staging) - fixed;
  const Bytes by_neighbours = arena + (memory.available - kNodeReserve) / local_world;
  return std::max<Bytes>(std::min(by_limit, by_neighbours) - kPassSlack, 0);
}

}  // namespace rebatch
