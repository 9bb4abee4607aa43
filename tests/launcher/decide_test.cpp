#include "launcher/policy/decide.h"

#include <gtest/gtest.h>

#include <random>

#include "launcher/cause/watchdog.h"

namespace rebatch {

namespace {

using Action = Decision::Action;

constexpr Levers kTrainersLevers{.micro = true, .accumulate = true, .eval = true};

// Decides, and files the decision as the coordinator does.
Decision after(Situation& now, FailedAttempt attempt) {
  now.attempts.push_back(std::move(attempt));
  return now.attempts.back().decision.emplace(decide(now));
}

// Random histories, with symptoms that may point anywhere.
class Histories : public testing::Test {
 protected:
  std::int64_t draw(std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }
  bool toss() { return draw(0, 1) == 1; }

  FailedAttempt misleading(const Sizes& sizes, Cause cause) {
    FailedAttempt attempt{.death = {cause}, .sizes = sizes, .stepped = toss()};
    attempt.death.finding.doubtful = draw(0, 4) == 0;
    if (toss()) attempt.death.finding.requested_bytes = draw(1, 2) * kMiB;
    Symptoms& symptoms = attempt.symptoms;
    symptoms.activity = static_cast<Activity>(draw(0, 5));
    symptoms.activity_is_proven = toss();
    for (std::string* text :
         {&symptoms.leak, &symptoms.loaders, &symptoms.strangers, &symptoms.fragmentation}) {
      if (draw(0, 3) == 0) *text = "a symptom";
    }
    return attempt;
  }

  // The trainer's, a script's or torchrun's.
  Situation any_situation(bool is_trainer) {
    const std::int64_t world = draw(1, 16);
    const std::int64_t group = is_trainer ? draw(1, 3) : 1;
    Situation now{.levers = kTrainersLevers, .limits = {.max_restarts = draw(0, 5)}, .ranks_left = world};
    now.levers.recompute = toss();
    if (!is_trainer) {
      const bool micro = draw(0, 3) > 0;
      now.levers = {micro, micro && toss(), toss(), toss(), toss(), toss(), toss()};
      now.limits.restarts_any_failure = draw(0, 3) == 0;
      now.limits.restart_window = 600;
    }
    now.plan = {world * group * draw(1, 100), group, world, !is_trainer && now.levers.accumulate};
    if (!is_trainer) now.limits.batch_to_divide = now.levers.accumulate ? now.plan.global : 0;
    now.has_lost_nodes = toss();
    return now;
  }

  FailedAttempt any_death(const Situation& now, const Sizes& sizes, bool is_trainer) {
    const std::array causes{Cause::kHostOom, Cause::kDeviceOom, Cause::kKilled, Cause::kProgramError,
                            static_cast<Cause>(draw(0, static_cast<int>(Cause::kStepRefused)))};
    const Cause cause = causes[draw(0, causes.size() - 1)];
    if (is_trainer) {
      const std::array phases{protocol::kStarting, protocol::kTraining, protocol::kValidating};
      return {.death = {.cause = cause, .phase = phases[draw(0, 2)]}, .sizes = sizes, .seconds = 1e6};
    }
    FailedAttempt attempt = misleading(sizes, cause);
    attempt.seconds = draw(0, 3) == 0 ? 6000 : 60;
    attempt.saved = {draw(0, 5) > 0, draw(0, 5) == 0 ? std::optional("stray.pt") : std::nullopt};
    if (toss()) return attempt;
    attempt.checkpoint = {"new.pt", static_cast<LoadFailure>(draw(0, 3))};
    if (draw(0, 3) > 0) attempt.checkpoint->older = "old.pt";
    if (toss()) attempt.checkpoint->world = now.plan.world + draw(0, 1);
    if (toss()) attempt.checkpoint->micro = sizes.micro * draw(1, 2);
    return attempt;
  }

 private:
  std::mt19937 random_{7};
};

void expect_no_harm(const Situation& now, const Decision& decision) {
  const FailedAttempt& last = now.attempts.back();
  const bool would_start_from_nothing = !last.saved.can_resume || last.saved.stray;
  if (would_start_from_nothing && last.seconds > now.limits.restart_window &&
      !now.limits.restarts_any_failure) {
    EXPECT_EQ(decision.action, Action::kFail) << "long work is never started again from nothing";
  }
  if (decision.action != Action::kRestart) return;
  const Sizes& next = decision.sizes;
  EXPECT_EQ(now.plan.within(next.micro), next.micro);
  if (now.plan.exact) {
    EXPECT_EQ(next.micro * now.plan.accumulation(next.micro) * now.plan.world, now.plan.global);
  }
  EXPECT_TRUE(next == last.sizes || is_oom(last.death.cause) || last.death.cause == Cause::kShmFull);
  EXPECT_TRUE(next.micro == last.sizes.micro || (next.micro < last.sizes.micro && now.levers.micro));
  EXPECT_TRUE(next.workers == last.sizes.workers || now.levers.workers);
  EXPECT_TRUE(next.recompute == last.sizes.recompute || now.levers.recompute);
  if (last.death.cause == Cause::kProgramError) {
    EXPECT_TRUE(decision.goes_back || now.limits.restarts_any_failure);
  }
}

void expect_only_what_was_seen(const Situation& now, const Decision& decision) {
  const FailedAttempt& last = now.attempts.back();
  if (decision.goes_back) {
    ASSERT_TRUE(last.checkpoint && last.checkpoint->older);
    const GivenCheckpoint& checkpoint = *last.checkpoint;
    const bool rebatch_changed_something = checkpoint.world.value_or(now.plan.world) != now.plan.world ||
                                           checkpoint.micro.value_or(last.sizes.micro) != last.sizes.micro;
    EXPECT_EQ(last.death.cause, Cause::kProgramError);
    EXPECT_TRUE(checkpoint.failure == LoadFailure::kDamagedFile ||
                (checkpoint.failure == LoadFailure::kOther && !rebatch_changed_something));
  }
  if (decision.action != Action::kRestart || decision.sizes.micro == last.sizes.micro) return;
  const bool claims_same_batch = decision.reason.find("the global batch stays") != std::string::npos;
  EXPECT_EQ(claims_same_batch, now.levers.accumulate && !now.levers.only_by_variables) << decision.reason;
  EXPECT_TRUE(last.death.phase.empty() || last.death.phase == protocol::kTraining);
}

TEST_F(Histories, EveryDecisionKeepsTheTwoRulesAndEveryRunOfDeathsEnds) {
  std::map<std::string, int> met;
  for (int round = 0; round < 20'000 && !HasFailure(); ++round) {
    const bool is_trainer = draw(0, 2) == 0;
    Situation now = any_situation(is_trainer);
    Sizes sizes{now.plan.share(), now.plan.share(), draw(1, 300), draw(0, 16)};
    int since_progress = 0;
    int steps_back = 0;
    for (Action action = Action::kRestart; action == Action::kRestart && !HasFailure();) {
      FailedAttempt attempt = any_death(now, sizes, is_trainer);
      attempt.progress = !attempt.checkpoint && draw(0, 9) == 0;
      if (attempt.progress) since_progress = steps_back = 0;
      // A lost node is bounded by the nodes instead.
      if (attempt.death.cause != Cause::kNodeLost) ++since_progress;
      const Decision decision = after(now, attempt);
      expect_no_harm(now, decision);
      expect_only_what_was_seen(now, decision);
      EXPECT_LE(steps_back += decision.goes_back ? 1 : 0, 1);
      EXPECT_LT(since_progress, 40);
      met["back"] += decision.goes_back ? 1 : 0;
      met["from nothing"] += decision.only_from_nothing ? 1 : 0;
      met["requeue"] += decision.action == Action::kRequeue ? 1 : 0;
      met["segments"] += decision.expands_segments ? 1 : 0;
      std::tie(action, sizes) = std::pair(decision.action, decision.sizes);
    }
    EXPECT_FALSE(HasFailure()) << "in round " << round;
  }
  for (const auto& [move, count] : met) EXPECT_GT(count, 20) << move;
}

TEST_F(Histories, NoSymptomStopsARunThatSmallerSizesSave) {
  for (int round = 0; round < 3000; ++round) {
    const std::int64_t world = draw(1, 16);
    Situation now{.levers = {true, true, false, true, toss(), true, toss()},
                  .plan = {world * draw(1, 300), 1, world, true}};
    const Sizes fits{draw(1, 40), 0, draw(1, 40), draw(0, 8)};
    const Cause cause = toss() ? Cause::kHostOom : Cause::kShmFull;
    Sizes sizes{now.plan.share(), now.plan.share(), draw(1, 300), draw(0, 16)};
    while (sizes.micro > fits.micro || sizes.eval > fits.eval || sizes.workers > fits.workers) {
      const Decision decision = after(now, misleading(sizes, cause));
      ASSERT_EQ(decision.action, Action::kRestart) << round << ": " << decision.reason;
      ASSERT_LE(now.attempts.size(), 9 + 9 + 5) << round;
      sizes = decision.sizes;
    }
  }
}

TEST_F(Histories, WhatNeverFitsStopsAtTheFloorAndGivesItsSizesBack) {
  for (int round = 0; round < 3000; ++round) {
    Situation now{.levers = {toss(), toss(), toss(), toss(), toss(), toss(), toss()}};
    now.plan = {draw(1, 300), 1, 1, now.levers.accumulate};
    const Sizes first{now.plan.share(), now.plan.share(), draw(1, 300), draw(0, 16)};
    Decision decision{Action::kRestart, first};
    while (decision.action == Action::kRestart) {
      decision = after(now, misleading(decision.sizes, Cause::kDeviceOom));
      ASSERT_LE(now.attempts.size(), 9 + 9 + 1) << round;
    }
    EXPECT_EQ(decision.sizes, first);
    EXPECT_EQ(now.attempts.back().sizes.micro, now.levers.micro ? 1 : first.micro);
    EXPECT_EQ(now.attempts.back().sizes.workers, first.workers) << "loaders hold no GPU memory";
  }
}

TEST(Decide, AReportedPhaseShrinksOnlyItsOwnBatch) {
  Situation now{.levers = kTrainersLevers, .limits = {.max_restarts = 5}, .plan = {8, 1, 1}};
  const auto sizes_after = [&](const char* phase) {
    return after(now, {{.cause = Cause::kHostOom, .phase = phase}, {8, 8, 8}}).sizes;
  };
  EXPECT_EQ(sizes_after(protocol::kStarting), (Sizes{8, 8, 8}));
  EXPECT_EQ(sizes_after(protocol::kTraining), (Sizes{4, 4, 8}));
  EXPECT_EQ(sizes_after(protocol::kValidating), (Sizes{8, 8, 4}));
}

TEST(Decide, AKillAtTheSmallestSizeRecomputesOnceBeforeGivingUp) {
  Situation now{.levers = kTrainersLevers, .plan = {8, 2, 1}};
  FailedAttempt kill{{.cause = Cause::kHostOom, .phase = protocol::kTraining}, {2, 8, 2}};
  EXPECT_EQ(after(now, kill).action, Action::kFail);
  now.levers.recompute = true;
  kill.sizes = after(now, kill).sizes;
  EXPECT_EQ(kill.sizes, (Sizes{2, 2, 2, 0, true}));
  EXPECT_EQ(after(now, kill).action, Action::kFail);
}

TEST(Decide, TooFewNodesMeanTheQueue) {
  Situation now{.limits = {.min_nodes = default_min_nodes(4)}, .plan = {8, 1, 4}, .nodes_left = 3};
  EXPECT_EQ(after(now, {{Cause::kNodeLost}}).action, Action::kRestart);
  now.nodes_left = 2;
  EXPECT_EQ(after(now, {{Cause::kNodeLost}}).action, Action::kRequeue);
}

TEST(Decide, ACheckpointThatFewerRanksCannotLoadMeansTheQueue) {
  Situation now{.plan = {24, 1, 3}, .has_lost_nodes = true};
  const FailedAttempt attempt{.death = {Cause::kProgramError},
                              .checkpoint = GivenCheckpoint{"new", LoadFailure::kOther, "old", 4}};
  EXPECT_EQ(after(now, attempt).action, Action::kRequeue);
}

}  // namespace

TEST(Watchdog, SlowIsNotHungAndTheRankThatOthersWaitForIsNamed) {
  Watchdog watchdog(3, std::nullopt, 0);
  const auto pulse_all = [&](std::int64_t work, double now) {
    for (std::int64_t rank = 0; rank < 3; ++rank) watchdog.pulse(rank, {"training", work, rank != 1}, now);
  };
  pulse_all(1, 100);
  pulse_all(1, 1000);
  EXPECT_FALSE(watchdog.check(1000));
  pulse_all(1, 1101);
  EXPECT_EQ(watchdog.check(1101).value().rank, 1);
  watchdog.excuse(5000);
  EXPECT_FALSE(watchdog.check(5001));
}

}  // namespace rebatch
