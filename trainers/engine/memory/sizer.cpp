#include "trainers/engine/memory/sizer.h"

#include <algorithm>

namespace rebatch {

void Sizer::fitted(std::int64_t micro, Bytes peak) {
  peaks_[micro] = std::max(peaks_[micro], peak);
  std::erase_if(needs_, [&](const auto& need) { return need.first <= micro; });
}

void Sizer::failed(std::int64_t micro, Bytes need) { needs_[micro] = std::max(needs_[micro], need); }

// A pass needs a fixed part and a part per example. The peak moves from the end of backward to the end of
// forward as the batch grows, so the line goes through the two nearest measurements.
Bytes Sizer::predicted(std::int64_t micro) const {
  Bytes bytes = 0;
  if (peaks_.size() == 1) {
    const auto [size, peak] = *peaks_.begin();
    bytes = (peak + size - 1) / size * micro;
  } else if (peaks_.size() > 1) {
    auto upper = peaks_.lower_bound(micro);
    if (upper == peaks_.end()) --upper;
    if (upper == peaks_.begin()) ++upper;
    const auto lower = std::prev(upper);
    const Bytes slope = std::max<Bytes>(upper->second - lower->second, 0) / (upper->first - lower->first);
    bytes = upper->second + slope * (micro - upper->first);
  }
  for (auto need = needs_.begin(); need != needs_.upper_bound(micro); ++need)
    bytes = std::max(bytes, need->second);
  return bytes;
}

std::int64_t Sizer::largest_fit(std::int64_t most, Bytes budget) const {
  std::int64_t micro = plan_.within(std::min(most, ceiling_));
  while (micro > plan_.group && predicted(micro) > budget) micro = *plan_.below(micro);
  return micro;
}

// One group first, and then as many as fit even if nothing in that pass was fixed. A short line predicts
// badly, so further trials close in on the size that it predicts.
std::int64_t Sizer::next_trial(std::int64_t micro, Bytes budget) const {
  const std::int64_t group = plan_.group;
  if (peaks_.size() < 2 && !peaks_.contains(group)) return group;
  if (peaks_.size() < 2) {
    const std::int64_t safe = budget / std::max<Bytes>(peaks_.at(group), 1);
    return std::clamp<std::int64_t>(safe, 2, (micro - 1) / group) * group;
  }
  const std::int64_t largest = peaks_.rbegin()->first;
  const std::int64_t fit = largest_fit(micro - 1, budget);
  const bool line_has_failed = needs_.size() > 1;
  const std::int64_t next = line_has_failed ? (largest + fit + 1) / 2 : largest * 3 / 2;
  return next < fit || (line_has_failed && largest < fit) ? (next + group - 1) / group * group : 0;
}

std::optional<std::int64_t> Sizer::probe(std::int64_t micro, Bytes budget) const {
  const std::int64_t size = micro > 2 * plan_.group ? next_trial(micro, budget) : 0;
  if (size == 0 || peaks_.contains(size) || needs_.contains(size)) return std::nullopt;
  return size;
}

std::int64_t Sizer::shrunk(std::int64_t micro, Bytes budget, int failures) const {
  // Measurements that have been wrong twice no longer explain the failures.
  const bool trusted = !peaks_.empty() && failures <= 2;
  return largest_fit((trusted ? plan_.below(micro) : plan_.halved(micro)).value_or(micro), budget);
}

std::int64_t Sizer::grown(std::int64_t micro, Bytes budget) const {
  if (calm_steps_ < patience_ || peaks_.empty()) return micro;
  return std::max(micro, largest_fit(ceiling_, budget - budget / 10));
}

void Sizer::resized(std::int64_t from, std::int64_t to) {
  // Growth that did not last makes the next wait longer, which is what keeps the size from flapping.
  if (to < from && grew_last_) patience_ = std::min<std::int64_t>(patience_ * 8, 1 << 20);
  grew_last_ = to > from;
  calm_steps_ = 0;
}

}  // namespace rebatch
