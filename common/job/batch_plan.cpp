#include "common/job/batch_plan.h"

#include <algorithm>

namespace rebatch {
namespace {

std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

std::int64_t passes_needed(std::int64_t examples, std::int64_t group, std::int64_t micro) {
  return divide_up(divide_up(examples, group), std::max<std::int64_t>(micro / group, 1));
}

}  // namespace

Slice even_part(std::int64_t examples, std::int64_t group, std::int64_t parts, std::int64_t index) {
  const std::int64_t groups = divide_up(examples, group);
  const auto start = [&](std::int64_t part) {
    return std::min(examples, (part * (groups / parts) + std::min(part, groups % parts)) * group);
  };
  return {start(index), start(index + 1) - start(index)};
}

std::vector<Slice> micro_batches(std::int64_t examples, std::int64_t group, std::int64_t micro) {
  const std::int64_t passes = passes_needed(examples, group, micro);
  std::vector<Slice> slices;
  slices.reserve(passes);
  for (std::int64_t pass = 0; pass < passes; ++pass)
    slices.push_back(even_part(examples, group, passes, pass));
  return slices;
}

std::int64_t BatchPlan::within(std::int64_t fits) const {
  const std::int64_t examples = share();
  std::int64_t micro = even_part(examples, group, passes_needed(examples, group, fits), 0).count;
  while (exact && examples % micro != 0) micro -= group;
  return micro;
}

std::optional<std::int64_t> BatchPlan::below(std::int64_t micro) const {
  if (micro <= group) return std::nullopt;
  return within(micro - 1);
}

std::optional<std::int64_t> BatchPlan::halved(std::int64_t micro) const {
  if (micro <= group) return std::nullopt;
  return within(divide_up(micro / group, 2) * group);
}

}  // namespace rebatch
