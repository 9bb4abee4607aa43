#pragma once

#include "common/job/protocol.h"

namespace rebatch {

// Tells a hung attempt from a slow one, and which rank the others wait for. Times are seconds on any clock.
class Watchdog {
 public:
  // With no `timeout`: ten minutes, or ten times the longest that the ranks have been quiet before.
  Watchdog(std::int64_t ranks, std::optional<double> timeout, double now);

  void pulse(std::int64_t rank, const protocol::Pulse& pulse, double now);
  // Time in which this process itself did not run proves nothing.
  void excuse(double now);

  struct Hang {
    std::int64_t rank;  // -1 if every rank waits for the others
    double seconds;
    bool silent;  // its process, and not only its step, stands still
  };
  std::optional<Hang> check(double now) const;

 private:
  struct Rank {
    double heard;
    std::int64_t work = -1;
    bool waiting = false;
  };

  std::vector<Rank> ranks_;
  std::optional<double> timeout_;
  double last_work_;
  double longest_quiet_ = 0;
};

}  // namespace rebatch
