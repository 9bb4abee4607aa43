#include "common/job/batch_plan.h"

#include <gtest/gtest.h>

#include <random>

namespace rebatch {

TEST(BatchPlan, EvensTheSplit) {
  EXPECT_EQ((BatchPlan{128, 1, 2}.within(50)), 32);
  EXPECT_EQ((BatchPlan{50, 1, 16}.share()), 4);
  EXPECT_EQ((BatchPlan{14, 1, 2}.halved(7)), 4);
  EXPECT_EQ((BatchPlan{14, 1, 2, true}.halved(7)), 1);
  EXPECT_EQ((BatchPlan{16, 4, 2}.halved(4)), std::nullopt);
}

TEST(BatchPlan, AnySplitTakesEachExampleOnceAndNoGroupIsCut) {
  std::mt19937 random(2);
  const auto upto = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(random() % most); };
  for (int i = 0; i < 3000; ++i) {
    const std::int64_t group = upto(4);
    const BatchPlan plan{group * upto(80), group, upto(20)};
    const std::int64_t examples = upto(plan.global);
    const std::int64_t fits = upto(plan.global);
    const std::int64_t micro = plan.within(fits);
    ASSERT_LE(micro, std::max(fits, group));
    ASSERT_EQ(plan.within(micro), micro);

    std::int64_t next = 0;
    for (std::int64_t rank = 0; rank < plan.world; ++rank) {
      const Slice share = even_part(examples, group, plan.world, rank);
      const auto slices = micro_batches(share.count, group, micro);
      ASSERT_LE(std::ssize(slices), plan.accumulation(micro));
      for (const Slice slice : slices) {
        ASSERT_EQ(share.first + slice.first, next);
        ASSERT_EQ(next % group, 0);
        ASSERT_TRUE(slice.count > 0 && slice.count <= micro);
        next += slice.count;
      }
    }
    ASSERT_EQ(next, examples);
    if (micro > group) {
      ASSERT_LT(plan.halved(micro).value(), micro);
      ASSERT_LE(plan.halved(micro).value(), plan.below(micro).value());
    }
  }
}

}  // namespace rebatch
