#include <gmock/gmock.h>

#include <random>

#include "launcher/script/memory_policy.h"
#include "launcher/script/placeholders.h"

namespace rebatch {
namespace {

// A script's hidden needs, and symptoms that may point anywhere.
class ScriptPolicyProperty : public testing::Test {
 protected:
  std::int64_t draw(std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }
  bool toss() { return draw(0, 1) == 1; }

  Trial misleading_trial(const Sizes& sizes, Cause cause) {
    Trial trial{{cause}, sizes};
    trial.death.finding.doubtful = draw(0, 4) == 0;
    if (toss()) trial.death.finding.requested_bytes = draw(1, 2) * kMiB;
    trial.symptoms.activity = static_cast<Activity>(draw(0, 5));
    trial.symptoms.from_traceback = toss();
    for (std::string* text : {&trial.symptoms.leak, &trial.symptoms.loaders, &trial.symptoms.strangers,
                              &trial.symptoms.fragmentation}) {
      if (draw(0, 3) == 0) *text = "a symptom";
    }
    trial.stepped = toss();
    return trial;
  }

 private:
  std::mt19937 random_{7};
};

TEST_F(ScriptPolicyProperty, NoSymptomStopsARunThatSmallerSizesSave) {
  for (int round = 0; round < 3000; ++round) {
    const std::int64_t world = draw(1, 16);
    const BatchPlan plan{world * draw(1, 300), 1, world, true};
    const Levers levers{true, true, true, toss(), true, toss()};
    const Sizes fits{draw(1, 40), 0, draw(1, 40), draw(0, 8)};
    const Cause cause = toss() ? Cause::kHostOom : Cause::kShmFull;
    Sizes sizes{plan.share(), plan.share(), draw(1, 300), draw(0, 16)};
    std::vector<Trial> trials;
    while (sizes.micro > fits.micro || sizes.eval > fits.eval || sizes.workers > fits.workers) {
      trials.push_back(misleading_trial(sizes, cause));
      const Decision decision = remedy_for(trials, plan, levers).decision;
      ASSERT_EQ(decision.action, Decision::Action::kRestart) << round << ": " << decision.reason;
      sizes = decision.sizes;
      ASSERT_EQ(sizes.micro * plan.accumulation(sizes.micro) * world, plan.global) << round;
      ASSERT_LE(trials.size(), 9 + 9 + 5) << round;
    }
  }
}

TEST_F(ScriptPolicyProperty, WhatNeverFitsStopsAtTheFloorAndGivesItsSizesBack) {
  for (int round = 0; round < 3000; ++round) {
    const Levers levers{toss(), toss(), toss(), toss(), toss(), toss()};
    const BatchPlan plan{draw(1, 300), 1, 1, levers.accumulate};
    const Sizes first{plan.share(), plan.share(), draw(1, 300), draw(0, 16)};
    std::vector<Trial> trials;
    Decision decision{Decision::Action::kRestart, first};
    while (decision.action == Decision::Action::kRestart) {
      trials.push_back(misleading_trial(decision.sizes, Cause::kDeviceOom));
      decision = remedy_for(trials, plan, levers).decision;
      ASSERT_LE(trials.size(), 9 + 9 + 1) << round;
    }
    EXPECT_EQ(decision.sizes, first);
    EXPECT_EQ(trials.back().sizes.micro, levers.micro ? 1 : first.micro);
    EXPECT_EQ(trials.back().sizes.workers, first.workers) << "loaders hold no GPU memory";
  }
}

TEST_F(ScriptPolicyProperty, FillingChangesNothingButPlaceholders) {
  const std::vector<std::pair<std::string, std::string>> pieces{{"{micro_batch}", "4"},
                                                                {"{accumulate}", "3"},
                                                                {"{world_batch}", "8"},
                                                                {"{eval_batch}", "5"},
                                                                {"{workers}", "0"},
                                                                {"{nodes}", "1"},
                                                                {"{", "{"},
                                                                {"}", "}"},
                                                                {"${nodes}", "${nodes}"},
                                                                {"\xff", "\xff"},
                                                                {" ", " "},
                                                                {"{other}", "{other}"}};
  for (int round = 0; round < 2000; ++round) {
    std::string word;
    std::string expected;
    for (std::int64_t count = draw(0, 6); count > 0; --count) {
      const auto& [typed, filled] = pieces[draw(0, std::ssize(pieces) - 1)];
      word += typed;
      expected += filled;
    }
    ASSERT_THAT(fill_placeholders({word, "{resume}"}, {4, 3, 2, 5, 0, 1, {"-r", "{nodes}.pt"}}),
                testing::ElementsAre(expected, "-r", "{nodes}.pt"));
  }
}

}  // namespace
}  // namespace rebatch
