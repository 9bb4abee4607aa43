#include "launcher/coordinator/gpu_watch.h"

namespace rebatch {

void GpuWatch::tick(double now) {
  if (!asked_at_ && next_ && now >= *next_) ask(0, now);
}

void GpuWatch::ask(std::int64_t rank, double now) {
  hub_.send(rank, encode(agent::SurveyGpus{kDriverSeconds}));
  asked_at_ = now;
}

void GpuWatch::take(const agent::GpuSurvey& survey, double now, std::optional<std::int64_t> step) {
  if (!asked_at_) return;
  evidence_.gpu_trace.add({now, survey.held, step});
  evidence_.gpu_users = survey.others;
  // The agent passes no output on while it waits for the driver, so that gets a small part of its time.
  const double pause = std::max(std::min(now / 30, 60.0), 20 * (now - *asked_at_));
  next_ = survey.gpus > 0 ? std::optional(now + pause) : std::nullopt;
  asked_at_.reset();
}

}  // namespace rebatch
