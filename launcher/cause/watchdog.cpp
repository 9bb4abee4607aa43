#include "launcher/cause/watchdog.h"

namespace rebatch {

Watchdog::Watchdog(std::int64_t ranks, std::optional<double> timeout, double now)
    : ranks_(ranks, Rank{now}), timeout_(timeout), last_work_(now) {}

void Watchdog::pulse(std::int64_t rank, const protocol::Pulse& pulse, double now) {
  if (pulse.work != ranks_[rank].work)
    longest_quiet_ = std::max(longest_quiet_, now - std::exchange(last_work_, now));
  ranks_[rank] = {now, pulse.work, pulse.waiting};
}

void Watchdog::excuse(double now) {
  last_work_ = now;
  for (Rank& rank : ranks_) rank.heard = now;
}

std::optional<Watchdog::Hang> Watchdog::check(double now) const {
  const double timeout = timeout_.value_or(std::max(600.0, 10 * longest_quiet_));
  const double quiet = now - last_work_;
  if (timeout == 0 || quiet < timeout) return std::nullopt;

  // A live worker pulses each second, whatever its step is doing.
  constexpr double kSilence = 1.9;
  const auto least_heard =
      std::min_element(ranks_.begin(), ranks_.end(), [](auto& a, auto& b) { return a.heard < b.heard; });
  if (now - least_heard->heard > kSilence) return Hang{least_heard - ranks_.begin(), quiet, true};
  const auto busy =
      std::find_if(ranks_.begin(), ranks_.end(), [](const Rank& rank) { return !rank.waiting; });
  return Hang{busy == ranks_.end() ? -1 : busy - ranks_.begin(), quiet, false};
}

}  // namespace rebatch
