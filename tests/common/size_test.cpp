#include "common/size.h"

#include <gtest/gtest.h>

#include <random>

namespace rebatch {

TEST(Size, ReadsAsSlurmDoes) {
  for (const char* text : {"20G", "20GB", "20GiB", "20g", "20 gib", "20480"})
    EXPECT_EQ(parse_size(text), 20 * kGiB) << text;
  EXPECT_EQ(parse_size("1.5K"), 1536);
  for (const char* text :
       {"", "G", "0", "-1G", "20X", "20GBs", "1e3", "nan", "inf", "1,5G", "1024T", "20B"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Size, WhatIsPrintedReadsBackNearly) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 5000; ++i) {
    const Bytes size = kKiB + static_cast<Bytes>(random() >> (15 + random() % 45));
    EXPECT_NEAR(parse_size(format_size(size)).value(), size, size / 20.0) << format_size(size);
  }
}

}  // namespace rebatch
