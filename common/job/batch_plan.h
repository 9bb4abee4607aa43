// How a global batch is cut among ranks and into micro-batches. Cuts fall only between groups.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace rebatch {

// Positions [first, first + count).
struct Slice {
  std::int64_t first;
  std::int64_t count;

  bool operator==(const Slice&) const = default;
};

// Part `index` of `parts` that differ by at most one group. The first is the largest; later ones may be
// empty.
Slice even_part(std::int64_t examples, std::int64_t group, std::int64_t parts, std::int64_t index);

// The fewest even micro-batches of at most `micro` examples that cover `examples`.
std::vector<Slice> micro_batches(std::int64_t examples, std::int64_t group, std::int64_t micro);

// The micro-batch sizes open to a run.
struct BatchPlan {
  std::int64_t global;
  std::int64_t group;
  std::int64_t world;
  bool exact = false;  // micro-batch x accumulation x ranks must be the global batch, as scripts need

  // The largest share of any rank.
  std::int64_t share() const { return even_part(global, group, world, 0).count; }
  std::int64_t accumulation(std::int64_t micro) const { return (share() + micro - 1) / micro; }

  // The largest even split within `fits`: a share of 64 that fits 50 runs as 2 x 32. At least one group.
  std::int64_t within(std::int64_t fits) const;
  // The next size down, and one about half as large. Nothing is below one group.
  std::optional<std::int64_t> below(std::int64_t micro) const;
  std::optional<std::int64_t> halved(std::int64_t micro) const;
};

}  // namespace rebatch
