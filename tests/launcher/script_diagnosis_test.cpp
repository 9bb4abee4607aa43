#include <gtest/gtest.h>

#include <random>

#include "launcher/agent/exact_text.h"
#include "launcher/cause/memory_trace.h"
#include "launcher/cause/script_output.h"

namespace rebatch {
namespace {

Activity activity_of_frames(const std::vector<std::string>& functions) {
  std::string text = "Traceback (most recent call last):\n";
  for (const std::string& function : functions)
    text += "[rank1]:   File \"/a b/x.py\", line 7, in " + function + "\n[rank1]:     evaluate(save)\n";
  return activity_in_traceback(text + "torch.OutOfMemoryError: CUDA out of memory.\n");
}

TEST(ScriptOutput, TracebacksShowWhatTheScriptWasDoing) {
  using enum Activity;
  EXPECT_EQ(
      activity_of_frames({"train", "_maybe_log_save_evaluate", "evaluate", "prediction_step", "forward"}),
      kValidating);
  EXPECT_EQ(activity_of_frames({"train", "_maybe_log_save_evaluate", "_save_checkpoint", "state_dict"}),
            kSaving);
  EXPECT_EQ(activity_of_frames({"fit", "on_advance_end", "validation_step", "_call_impl", "forward"}),
            kValidating);
  EXPECT_EQ(activity_of_frames({"fit", "training_step", "sample", "forward"}), kTraining);
  EXPECT_EQ(activity_of_frames({"main", "load", "_load", "default_restore_location"}), kLoading);
  EXPECT_EQ(activity_of_frames({"__init__", "_load_from_checkpoint", "load", "__init__"}), kLoading);
  EXPECT_EQ(activity_of_frames({"main", "to", "_apply", "convert"}), kStarting);
  EXPECT_EQ(activity_of_frames({"main", "__next__", "__getitem__", "load"}), kUnknown);
  EXPECT_EQ(activity_of_frames({"train_and_evaluate", "forward", "sample"}), kUnknown);
  EXPECT_EQ(activity_in_traceback("evaluate\n"), kUnknown);
}

TEST(ScriptOutput, ALastLineCountsOnlyIfItAnnouncesSomething) {
  EXPECT_EQ(activity_in_last_line("step 4\rValidation DataLoader 0:  5%\n"), Activity::kValidating);
  EXPECT_EQ(activity_in_last_line("Saving model checkpoint to out\n\n"), Activity::kSaving);
  EXPECT_EQ(activity_in_last_line("validation loss 0.3\n"), Activity::kUnknown);
  EXPECT_EQ(activity_in_last_line("Validating\nstep 5\n"), Activity::kUnknown);
  EXPECT_EQ(activity_in_last_line(""), Activity::kUnknown);
}

TEST(ScriptOutput, Positions) {
  EXPECT_EQ(last_position("epoch 1 step 9\nEpoch: [2] iter=3 loss 7"), (Position{2, 3}));
  EXPECT_EQ(first_position("epoch 1 step 9\nEpoch: [2] iter=3 loss 7"), (Position{1, 9}));
  EXPECT_EQ(last_position(" 40%|####  | 12/30 [00:01<00:02]"), (Position{std::nullopt, 12}));
  EXPECT_EQ(last_position("max_steps 100, timestep 4"), Position());
}

TEST(ScriptOutput, AnyBytesSurviveTheWayToAnAgent) {
  std::mt19937 random(3);
  for (int round = 0; round < 500; ++round) {
    std::string bytes(random() % 20, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const Json sent = Json::parse(json_line(agent::widen_bytes({{"argv", {bytes}}})));
    ASSERT_EQ(agent::narrow_bytes(sent)["argv"][0].get<std::string>(), bytes);
  }
}

// A day of samples, at two steps a second, with each step's own memory as noise.
template <typename Level>
std::optional<Growth> growth_of(unsigned seed, const Level& level) {
  std::mt19937 random(seed);
  MemoryTrace trace;
  for (std::int64_t second = 1; second < 86400; second += 10) {
    trace.add(
        {static_cast<double>(second), level(2 * second) + static_cast<Bytes>(random() % kGiB), 2 * second});
  }
  return trace.steady_growth();
}

TEST(MemoryTrace, MeasuresALeakThroughNoise) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const auto growth = growth_of(seed, [](Bytes step) { return 4 * kGiB + step * 100'000; });
    ASSERT_TRUE(growth);
    EXPECT_NEAR(growth->per_step.value_or(0), 100'000, 10'000);
    EXPECT_NEAR(growth->per_second, 200'000, 20'000);
  }
}

TEST(MemoryTrace, LevelsJumpsAndSlowStartsAreNoLeaks) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    EXPECT_FALSE(growth_of(seed, [](Bytes) { return 4 * kGiB; }));
    EXPECT_FALSE(
        growth_of(seed, [&](Bytes step) { return step < 8000 * (seed + 1) ? 4 * kGiB : 20 * kGiB; }));
    EXPECT_FALSE(growth_of(seed, [](Bytes step) { return std::min<Bytes>(step, 30'000) * kMiB; }));
  }
}

TEST(MemoryTrace, ImportsAndThenALargeBatchAreNoLeak) {
  MemoryTrace silent;
  MemoryTrace counting;
  for (int tick = 1; tick <= 40; ++tick) {
    silent.add({tick / 10.0, tick < 39 ? tick * 6 * kMiB : 900 * kMiB});
    counting.add({tick / 10.0, tick * 20 * kMiB, 3});
  }
  EXPECT_FALSE(silent.steady_growth());
  EXPECT_FALSE(counting.steady_growth());
}

}  // namespace
}  // namespace rebatch
