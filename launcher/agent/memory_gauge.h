#pragma once

#include <chrono>

#include "launcher/system/process_tree.h"

namespace rebatch::agent {

// What a worker and its descendants hold. A standby counts as part of the worker, whose pages it shares.
class MemoryGauge {
 public:
  MemoryHeld read(pid_t worker, pid_t standby_session);

 private:
  using Clock = std::chrono::steady_clock;

  // Counting shared pages takes long, and what the standby adds changes slowly.
  Bytes standby_adds_ = 0;
  Clock::time_point next_count_ = Clock::now() + std::chrono::seconds(2);
};

}  // namespace rebatch::agent
