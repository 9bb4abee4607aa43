#include "launcher/system/console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <sstream>

namespace rebatch {

Console::Console() : terminal_(isatty(STDERR_FILENO) != 0) {}

void Console::print(const std::string& text, bool stays) {
  const std::string erase = std::exchange(line_open_, !stays) ? "\r\033[K" : "";
  write_all(STDERR_FILENO, erase + printable(text) + (stays ? "\n" : ""));
}

void Console::say(const std::string& text) { print("rebatch: " + text, true); }

void Console::quote(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) print("    " + line, true);
}

void Console::restart_progress() {
  next_line_ = {};
  examples_ = seconds_ = steps_ = 0;
}

void Console::progress(const protocol::StepDone& step, std::int64_t last_step) {
  using namespace std::chrono_literals;
  constexpr double kFade = 0.95;
  examples_ = examples_ * kFade + static_cast<double>(step.examples);
  seconds_ = seconds_ * kFade + step.seconds;
  steps_ = steps_ * kFade + 1;
  if (Clock::now() < next_line_ && step.step != last_step) return;
  next_line_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(terminal_ ? 200ms : log_interval_);
  log_interval_ = std::min<std::chrono::duration<double>>(log_interval_ * 1.25, 60s);

  std::string line = fmt::format(
      "step {}/{}  epoch {}  loss {:.4g}  {:.1f} examples/s  memory {}/{}  {} left", step.step, last_step,
      step.epoch, step.loss, examples_ / seconds_, format_size(step.memory), format_size(step.memory_limit),
      format_duration(static_cast<double>(last_step - step.step) * seconds_ / steps_));
  const bool stays = !terminal_ || step.step == last_step;
  // A line that wraps cannot be rewritten.
  if (winsize size{}; !stays && ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    line.resize(std::min<std::size_t>(line.size(), size.ws_col - 1));
  }
  print(line, stays);
}

}  // namespace rebatch
