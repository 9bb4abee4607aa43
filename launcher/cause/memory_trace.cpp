#include "launcher/cause/memory_trace.h"

#include <algorithm>
#include <array>
#include <span>

namespace rebatch {
namespace {

using Samples = std::span<const MemoryTrace::Sample>;

bool holds_less(const MemoryTrace::Sample& a, const MemoryTrace::Sample& b) { return a.held < b.held; }

MemoryTrace::Sample median_of(Samples samples) {
  std::vector sorted(samples.begin(), samples.end());
  std::sort(sorted.begin(), sorted.end(), holds_less);
  return sorted[sorted.size() / 2];
}

}  // namespace

void MemoryTrace::add(const Sample& sample) {
  constexpr std::size_t kMostSamples = 128;
  if (sample.held == 0 || (!samples_.empty() && sample.seconds < samples_.back().seconds + spacing_)) return;
  samples_.push_back(sample);
  if (samples_.size() < kMostSamples) return;
  // Even in time, so that the densely sampled start does not outweigh the rest.
  spacing_ = 2 * (sample.seconds - samples_.front().seconds) / kMostSamples;
  std::vector thinned{samples_.front()};
  for (const Sample& old : samples_) {
    if (old.seconds >= thinned.back().seconds + spacing_) thinned.push_back(old);
  }
  samples_ = std::move(thinned);
}

std::optional<Growth> MemoryTrace::steady_growth() const {
  constexpr std::size_t kParts = 4;
  constexpr double kLeastRise = 0.05;
  constexpr double kLeastSeconds = 1;
  constexpr double kLongestStep = 30;
  // From the first step, if the script prints its steps.
  auto first = std::find_if(samples_.begin(), samples_.end(), [](auto& sample) { return sample.step; });
  if (first == samples_.end()) first = samples_.begin() + std::ssize(samples_) / 4;
  const Samples life(first, samples_.end());
  if (life.size() < kParts) return std::nullopt;

  // Medians, because each step's own memory comes and goes.
  std::array<Sample, kParts> levels{};
  for (std::size_t part = 0; part < kParts; ++part) {
    const std::size_t start = life.size() * part / kParts;
    levels[part] = median_of(life.subspan(start, life.size() * (part + 1) / kParts - start));
  }
  const Sample& early = levels.front();
  const Sample& late = levels.back();
  const auto rise = static_cast<double>(late.held - early.held);
  if (rise < kLeastRise * static_cast<double>(late.held)) return std::nullopt;
  for (std::size_t part = 1; part < kParts; ++part) {
    // Memory also climbs for a while within one step, as its pages are filled.
    const bool same_step = levels[part].step == levels[part - 1].step;
    if (same_step && late.seconds - early.seconds < (late.step ? kLongestStep : kLeastSeconds))
      return std::nullopt;
    if (static_cast<double>(levels[part].held - levels[part - 1].held) < rise / 10) return std::nullopt;
  }
  // A leak creeps up to the limit; a batch leaps there.
  const Samples start = life.first(life.size() / kParts);
  const Bytes early_peak = std::max_element(start.begin(), start.end(), holds_less)->held;
  if (static_cast<double>(life.back().held - early_peak) > 2 * rise) return std::nullopt;

  Growth growth{life.front().held, life.back().held, rise / (late.seconds - early.seconds)};
  const bool counts_up =
      std::is_sorted(life.begin(), life.end(), [](auto& a, auto& b) { return a.step < b.step; });
  if (counts_up && early.step && late.step > early.step) {
    growth.per_step = rise / static_cast<double>(*late.step - *early.step);
  }
  return growth;
}

}  // namespace rebatch
