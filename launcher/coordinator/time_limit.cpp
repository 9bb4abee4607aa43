#include "launcher/coordinator/time_limit.h"

#include "common/clock.h"
#include "launcher/policy/decide.h"

namespace rebatch {

void TimeLimit::read() {
  auto job = allocation_->fields();
  // A controller that does not answer leaves the last reading in force.
  if (job) {
    limit_ = parse_slurm_duration((*job)["TimeLimit"]);
    used_ = static_cast<double>(parse_slurm_duration((*job)["RunTime"]).value_or(0));
  } else if (read_at_) {
    used_ += seconds_since(*read_at_);
  }
  read_at_ = std::chrono::steady_clock::now();
}

std::optional<double> TimeLimit::is_near(double seconds_to_stop) {
  constexpr double kReadInterval = 60;
  if (!allocation_) return std::nullopt;
  const auto left = [&] { return *limit_ - used_ - seconds_since(*read_at_); };
  const auto near = [&] { return limit_ && left() < time_limit_margin(*limit_, seconds_to_stop); };
  if (!read_at_ || seconds_since(*read_at_) > kReadInterval || near()) read();
  return near() ? std::optional(left()) : std::nullopt;
}

}  // namespace rebatch
