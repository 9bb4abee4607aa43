#include <gtest/gtest.h>

#include <cstring>

#include "trainers/data/random.h"
#include "trainers/engine/memory/arena.h"
#include "trainers/engine/memory/host_budget.h"
#include "trainers/engine/memory/sizer.h"

namespace rebatch {

TEST(Arena, BlocksNeverOverlapOrPassTheBudgetAndNoneLeaks) {
  constexpr Bytes kBudget = 2 * kMiB;
  Arena arena(16 * kMiB);
  Random random{5};
  std::vector<std::string_view> blocks;
  int refusals = 0;
  const auto free_one = [&] {
    std::swap(blocks[random.below(std::ssize(blocks))], blocks.back());
    ASSERT_EQ(blocks.back().find_first_not_of(blocks.back()[0]), std::string_view::npos);
    arena.free(const_cast<char*>(blocks.back().data()));
    blocks.pop_back();
  };
  for (int i = 0; i < 2000; ++i) {
    const Bytes size = 1 + random.below(60 * kKiB);
    if (void* block = arena.allocate(size, kBudget)) {
      blocks.emplace_back(static_cast<char*>(std::memset(block, 1 + i % 100, size)), size);
    } else {
      ++refusals;
    }
    if (random.below(10) < 4) free_one();
    if (i % 100 == 0) arena.release();
    ASSERT_LE(arena.extent(), kBudget);
  }
  while (!blocks.empty()) free_one();
  arena.release();
  EXPECT_GT(refusals, 0);
  EXPECT_GT(arena.peak(), kBudget);
  EXPECT_EQ(arena.extent(), 0);
}

TEST(HostBudget, RanksShareTheLimitAndYieldToNeighbours) {
  const HostMemory roomy{8 * kGiB, 100 * kGiB, 500 * kMiB};
  const RankMemory rank{4, kGiB, 0, 400 * kMiB};
  const Bytes budget = pass_budget(roomy, rank, 0);
  EXPECT_LT(4 * (budget + roomy.held) + kGiB, roomy.limit);
  EXPECT_GT(4 * (budget + roomy.held) + kGiB, roomy.limit * 9 / 10);
  // Neither the pages that passes reuse nor the node's staging buffer are charged twice.
  const RankMemory owner{4, kGiB, kGiB, 400 * kMiB + kGiB};
  EXPECT_EQ(pass_budget({roomy.limit, roomy.available, roomy.held + 300 * kMiB + kGiB}, owner, 300 * kMiB),
            budget);
  EXPECT_LT(pass_budget({roomy.limit, kGiB, roomy.held}, rank, 0), kGiB / 4);
}

// The peak is the larger of two lines: activations at the end of forward, and weight gradients in backward.
TEST(Sizer, ReachesTheLargestEvenSplitWithinThreeTries) {
  Random random{6};
  for (int i = 0; i < 5000; ++i) {
    const std::int64_t group = 1 + random.below(3);
    const BatchPlan plan{group * (2 + random.below(200)), group, 1};
    const Bytes each = kMiB * (1 + random.below(500));
    const Bytes fixed = random.below(each * 4);
    const Bytes weights = random.below(each * 6);
    const auto need = [&](std::int64_t micro) {
      return std::max(fixed + each * micro, weights + each * micro / 4);
    };
    const Bytes budget = need(group) + random.below(need(plan.global) - need(group));

    Sizer sizer(plan, plan.global);
    const auto pass = [&](std::int64_t micro) {
      need(micro) <= budget ? sizer.fitted(micro, need(micro)) : sizer.failed(micro, budget + 1);
      return need(micro) <= budget;
    };
    std::int64_t micro = plan.share();
    int tries = 1;
    int trials = 0;
    for (; !pass(micro); ++tries) {
      while (const auto size = sizer.probe(micro, budget)) {
        pass(*size);
        ++trials;
      }
      micro = sizer.shrunk(micro, budget, tries);
    }
    std::int64_t best = plan.share();
    while (need(best) > budget) best = plan.below(best).value();
    ASSERT_EQ(micro, best) << "case " << i;
    ASSERT_LE(tries, 3) << "case " << i;
    ASSERT_LE(trials, 9) << "case " << i;
  }
}

TEST(Sizer, GrowthThatKeepsFailingBecomesRare) {
  Sizer sizer({64, 1, 1}, 64);
  std::int64_t micro = 32;
  int growths = 0;
  for (int step = 0; step < 100'000; ++step) {
    // Memory looks free, and yet the whole share never fits.
    if (micro == 64) {
      sizer.failed(64, 0);
      sizer.resized(64, micro = sizer.shrunk(64, kGiB, 1));
    }
    sizer.fitted(micro, micro * kMiB);
    sizer.stepped();
    if (const std::int64_t larger = sizer.grown(micro, kGiB); larger > micro) {
      sizer.resized(std::exchange(micro, larger), larger);
      ++growths;
    }
  }
  EXPECT_TRUE(growths >= 1 && growths <= 6) << growths;
}

}  // namespace rebatch
