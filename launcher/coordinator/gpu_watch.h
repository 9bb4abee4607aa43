#pragma once

#include "launcher/cause/first_cause.h"
#include "launcher/step/hub.h"

namespace rebatch {

// Asks agents what a script holds on its GPUs, and who else is there. A script cannot say that itself.
class GpuWatch {
 public:
  GpuWatch(Hub& hub, AttemptEvidence& evidence) : hub_(hub), evidence_(evidence) {}

  // Asks rank 0's agent, if it is time. Times are seconds since the attempt began.
  void tick(double now);
  void ask(std::int64_t rank, double now);
  void take(const agent::GpuSurvey& survey, double now, std::optional<std::int64_t> step);
  bool is_waiting() const { return asked_at_.has_value(); }

  static constexpr std::int64_t kDriverSeconds = 5;

 private:
  Hub& hub_;
  AttemptEvidence& evidence_;
  std::optional<double> asked_at_;
  std::optional<double> next_ = 1;  // nothing on a node without GPUs
};

}  // namespace rebatch
