#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace rebatch {

// A bar on stderr: redrawn in place on a terminal, and a whole line now and then in a log.
class Progress {
 public:
  Progress(std::string label, std::int64_t total);
  ~Progress();

  // Any thread may call it.
  void advance();

 private:
  using Clock = std::chrono::steady_clock;

  void draw(Clock::time_point now);

  std::string label_;
  std::int64_t total_;
  bool terminal_;
  Clock::time_point start_ = Clock::now();

  std::mutex mutex_;
  std::int64_t done_ = 0;
  Clock::time_point drawn_ = start_;
};

}  // namespace rebatch
