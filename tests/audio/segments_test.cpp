#include "trainers/audio/segments.h"

#include "tests/audio/fixture.h"

namespace rebatch {
namespace {

TEST(Segments, ADnsFileHasEleven) {
  EXPECT_EQ((Segmenting{160085, 32000, true}.count(480000)), 11);
  EXPECT_EQ((Segmenting{160085, 32000, false}.count(480000)), 10);
}

TEST(Segments, AShortFileCountsOnlyWhenPadded) {
  EXPECT_EQ((Segmenting{100, 10, true}.count(99)), 1);
  EXPECT_EQ((Segmenting{100, 10, false}.count(99)), 0);
  EXPECT_EQ((Segmenting{100, 10, true}.count(100)), 1);
}

TEST(Segments, TheTableAgreesWithCountingThroughTheFiles) {
  Random random{1};
  for (int trial = 0; trial < 100; ++trial) {
    const Segmenting segmenting{50, 1 + random.below(60), trial % 2 == 0};
    std::vector<std::int64_t> lengths(1 + random.below(30));
    for (std::int64_t& length : lengths) length = 1 + random.below(random.below(8) == 0 ? 2000 : 90);
    const SegmentTable table(lengths, segmenting);
    std::int64_t index = 0;
    for (std::int64_t file = 0; file < std::ssize(lengths); ++file) {
      for (std::int64_t i = 0; i < segmenting.count(lengths[file]); ++i) {
        ASSERT_THAT(table.find(index++), testing::FieldsAre(file, i * segmenting.stride));
      }
    }
    ASSERT_EQ(table.size(), index);
  }
}

}  // namespace
}  // namespace rebatch
