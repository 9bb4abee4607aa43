#include "trainers/audio/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include "common/files.h"

namespace rebatch {

Progress::Progress(std::string label, std::int64_t total)
    : label_(std::move(label)), total_(total), terminal_(isatty(STDERR_FILENO)) {}

Progress::~Progress() {
  if (terminal_ && drawn_ != start_) write_all(STDERR_FILENO, "\n");
}

void Progress::advance() {
  const std::chrono::milliseconds interval(terminal_ ? 100 : 10'000);
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (++done_ == total_ || now - drawn_ >= interval) draw(now);
}

void Progress::draw(Clock::time_point now) {
  constexpr int kWidth = 20;
  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const std::string time = done_ == total_ ? fmt::format("in {:.1f} s", elapsed)
                                           : fmt::format("{:.0f} s left", elapsed * (total_ - done_) / done_);
  const std::string line =
      fmt::format("{} [{:-<{}}] {}/{} {}", label_, std::string(kWidth * done_ / total_, '#'), kWidth, done_,
                  total_, time);
  write_all(STDERR_FILENO, terminal_ ? "\r" + line + "\033[K" : line + "\n");
  drawn_ = now;
}

}  // namespace rebatch
