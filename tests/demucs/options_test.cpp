#include "trainers/models/demucs/options.h"

#include "tests/audio/fixture.h"

namespace rebatch::demucs {
namespace {

Options options_from(const std::string& text) {
  Settings settings({.name = "job.toml", .folder = "/", .text = "data.train = 'set'\n" + text});
  return read_options(settings);
}

TEST(Options, ValidLengthsAreTheReferences) {
  for (const auto& [length, valid] : {std::pair{1, 597}, {4000, 4181}, {160000, 160085}, {144085, 144213}}) {
    EXPECT_EQ(Architecture{}.valid_length(length), valid);
  }
}

TEST(Options, SegmentsAreRoundedUpToAValidLength) {
  EXPECT_THAT(options_from("").segmenting, testing::FieldsAre(64085, 16000, true));
  EXPECT_THAT(options_from("data.segment = 4.5\ndata.stride = 0.5").segmenting,
              testing::FieldsAre(72021, 8000, true));
}

TEST(Options, ImpossibleValuesNameTheirLine) {
  const auto refused = [](const char* text) { return refusal([&] { options_from(text); }); };
  EXPECT_THAT(refused("model.resample = 3"), HasSubstr("job.toml:2: model.resample must be 1, 2 or 4"));
  EXPECT_THAT(refused("model.depth = 16"), HasSubstr("job.toml:2: model.depth is too large"));
  EXPECT_THAT(refused("augment.shift = 64085"), HasSubstr("job.toml:2: augment.shift must be below"));
}

}  // namespace
}  // namespace rebatch::demucs
