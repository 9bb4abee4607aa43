#pragma once

#include <chrono>

#include "common/job/protocol.h"
#include "launcher/system/text.h"

namespace rebatch {

// The launcher's own lines, on standard error. On a terminal progress is one line that is rewritten; in a
// log it is a plain line now and then.
class Console {
 public:
  Console();

  void say(const std::string& text);
  // A worker's own words, indented.
  void quote(const std::string& text);
  void progress(const protocol::StepDone& step, std::int64_t last_step);
  // The next step gets a line at once, and a speed of its own.
  void restart_progress();

 private:
  using Clock = std::chrono::steady_clock;

  void print(const std::string& text, bool stays);

  bool terminal_;
  bool line_open_ = false;
  Clock::time_point next_line_;
  std::chrono::duration<double> log_interval_{5};
  // Sums that fade with each step.
  double examples_ = 0;
  double seconds_ = 0;
  double steps_ = 0;
};

}  // namespace rebatch
