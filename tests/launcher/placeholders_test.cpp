#include "launcher/workload/placeholders.h"

#include <gmock/gmock.h>

#include <random>

namespace rebatch {
namespace {

TEST(Placeholders, FillingChangesNothingElse) {
  std::mt19937 random(7);
  const std::vector<std::pair<std::string, std::string>> pieces{{"{micro_batch}", "4"},
                                                                {"{accumulate}", "3"},
                                                                {"{world_batch}", "8"},
                                                                {"{eval_batch}", "5"},
                                                                {"{workers}", "0"},
                                                                {"{nodes}", "1"},
                                                                {"{world_accumulate}", "6"},
                                                                {"{global_batch}", "24"},
                                                                {"{rank}", "1"},
                                                                {"{checkpoint}", "{nodes}.pt"},
                                                                {"{", "{"},
                                                                {"}", "}"},
                                                                {"${nodes}", "${nodes}"},
                                                                {"\xff", "\xff"},
                                                                {" ", " "},
                                                                {"{other}", "{other}"}};
  for (int round = 0; round < 2000; ++round) {
    std::string word;
    std::string expected;
    for (auto count = random() % 7; count > 0; --count) {
      const auto& [typed, filled] = pieces[random() % pieces.size()];
      word += typed;
      expected += filled;
    }
    ASSERT_THAT(fill_placeholders({word, "{resume}"},
                                  {4, 3, 2, 5, 0, 1, {"-r", "{checkpoint}"}, "{nodes}.pt", 24, 1}),
                testing::ElementsAre(expected, "-r", "{nodes}.pt"));
  }
}

}  // namespace
}  // namespace rebatch
