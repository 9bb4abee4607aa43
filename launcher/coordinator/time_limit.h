#pragma once

#include "launcher/slurm/allocation.h"

namespace rebatch {

// The end of a Slurm job. An administrator can move it, so it is read again now and then.
class TimeLimit {
 public:
  explicit TimeLimit(const std::optional<Allocation>& allocation) : allocation_(allocation) {}

  // If it is time to stop: the seconds that are left.
  std::optional<double> is_near(double seconds_to_stop);

 private:
  void read();

  const std::optional<Allocation>& allocation_;
  std::optional<std::chrono::steady_clock::time_point> read_at_;
  std::optional<double> limit_;
  double used_ = 0;  // when it was read
};

}  // namespace rebatch
