#include "launcher/agent/memory_gauge.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

namespace rebatch::agent {

MemoryHeld MemoryGauge::read(pid_t worker, pid_t standby_session) {
  if (standby_session == 0) return memory_held(descendants());
  std::vector<pid_t> own;
  std::vector<pid_t> standby;
  for (const pid_t process : descendants())
    (getsid(process) == standby_session ? standby : own).push_back(process);
  if (standby.empty()) return memory_held(own);

  const auto with_standby = [&] {
    standby.push_back(worker);
    return memory_held(standby).total;
  };
  if (own.size() > 1) {
    std::erase(own, worker);
    const Bytes first = with_standby();
    const MemoryHeld others = proportional_memory(own);
    return {first + others.total, std::max(first, others.largest)};
  }
  const Bytes alone = memory_held({worker}).total;
  if (const auto start = Clock::now(); start >= next_count_) {
    standby_adds_ = std::max<Bytes>(with_standby() - alone, 0);
    next_count_ = start + std::clamp<Clock::duration>((Clock::now() - start) * 100, std::chrono::seconds(1),
                                                      std::chrono::seconds(10));
  }
  return {alone + standby_adds_, alone + standby_adds_};
}

}  // namespace rebatch::agent
