#include "launcher/coordinator/usage_meter.h"

#include "common/environment.h"

namespace rebatch {

bool UsageMeter::enforces_limit(const RankPlace& place) const {
  const auto& limit = job_.host_memory;
  return limit && (place.agent.cgroup_limit == 0 || place.agent.cgroup_limit > *limit + kMiB);
}

void UsageMeter::add_rank(const RankPlace& place) {
  const Bytes limit = enforces_limit(place) ? *job_.host_memory : place.agent.cgroup_limit;
  if (limit > 0) host_limit_ = std::min(limit, host_limit_.value_or(limit));
}

Bytes UsageMeter::take_memory(const RankPlace& place, Bytes held) {
  const Bytes on_node = by_node_[place.node] += held - std::exchange(by_rank_[place.agent.rank], held);
  host_peak_ = std::max(host_peak_, on_node);
  // A worker that is exiting holds nothing, which says nothing of its needs.
  if (held > 0) recent_peak_ = std::max(std::exchange(peak_was_recorded_, false) ? 0 : recent_peak_, on_node);
  return on_node;
}

void UsageMeter::take_gpus(const agent::GpuSurvey& survey) {
  const auto reserved = parse_integer(env_text(kGpuLimitVariable).value_or(""));
  if (survey.held > 0) gpu_ = {survey.held, reserved.value_or(survey.capacity)};
}

void UsageMeter::take_output(std::string_view output) {
  const PrintedProgress found = last_progress(output);
  if (found.loss) printed_.loss = found.loss;
  if (found.position.epoch) printed_.position.epoch = found.position.epoch;
  const auto step = found.position.step;
  if (!step) return;
  if (!first_step_) first_step_ = step;
  // A count that starts again is an epoch's, and so is its end.
  count_went_back_ = count_went_back_ || step < printed_.position.step;
  if (found.last_step || count_went_back_)
    printed_.last_step = count_went_back_ ? std::nullopt : found.last_step;
  printed_.position.step = step;
}

std::optional<event::Usage> UsageMeter::next_event(double now) {
  constexpr double kLongestInterval = 10;
  if (recent_peak_ == 0) return std::nullopt;
  next_event_ = now + std::min(now / 30, kLongestInterval);
  peak_was_recorded_ = true;

  event::Usage usage{.host_memory = recent_peak_,
                     .host_limit = host_limit_,
                     .epoch = printed_.position.epoch,
                     .first_step = first_step_,
                     .at_step = printed_.position.step,
                     .last_step = printed_.last_step,
                     .loss = printed_.loss};
  if (gpu_.held > 0) std::tie(usage.gpu_memory, usage.gpu_limit) = std::pair(gpu_.held, gpu_.limit);
  return usage;
}

}  // namespace rebatch
