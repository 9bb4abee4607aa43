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
// What the first pass takes outside the allocator, mostly for kernels that are compiled on first use.
constexpr Bytes kFirstPassReserve = 20 * kMiB;
// The next step's examples, and what else comes and goes between two measurements.
constexpr Bytes kPassSlack = 4 * kMiB;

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

Bytes rank_share(Bytes limit, const RankMemory& rank) {
  return (limit - limit / 50 - kNodeReserve - rank.staging) / rank.local_world - kRankReserve;
}

Bytes pass_budget(const HostMemory& memory, const RankMemory& rank, Bytes arena) {
  const Bytes fixed =
      std::max(memory.held - arena, rank.held_before_passes + kFirstPassReserve) - rank.own_staging;
  const Bytes by_limit = rank_share(memory.limit, rank) - fixed;
  const Bytes by_neighbours = arena + (memory.available - kNodeReserve) / rank.local_world;
  return std::max<Bytes>(std::min(by_limit, by_neighbours) - kPassSlack, 0);
}

}  // namespace rebatch
