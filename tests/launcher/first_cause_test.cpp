#include "launcher/cause/first_cause.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace rebatch {
namespace {

RankEvidence exited_rank(int status, std::int64_t oom_kills, const std::string& output = "",
                         bool ordered = false) {
  return {.exit = agent::Exited{status, ordered, oom_kills, output}};
}

// Rank 2 has the reason, rank 0 reports a dead peer, and rank 1 was killed on order.
void expect_cause_in_any_order(const RankEvidence& culprit, Cause cause) {
  AttemptEvidence evidence{{{.report = protocol::Failure{"peer-failure", "MPI_ERR_OTHER", false}},
                            exited_rank(137, 0, "", true),
                            culprit},
                           {0, 2}};
  do {
    EXPECT_EQ(first_cause(evidence).cause, cause);
    EXPECT_EQ(first_cause(evidence).rank, 2);
  } while (std::next_permutation(evidence.order.begin(), evidence.order.end()));
}

}  // namespace

TEST(FirstCause, AStepThatNeverStartedIsSlurmsRefusal) {
  const auto death = [](const std::string& output) {
    const Death found = first_cause({.ranks = {{}}, .step_output = output, .step_status = 1});
    return std::pair(found.cause, found.final);
  };
  const std::string refused = "srun: error: Unable to create step for job 7: ";
  EXPECT_EQ(death(refused + "Insufficient GRES available in allocation\n"),
            std::pair(Cause::kStepRefused, true));
  EXPECT_EQ(death(refused + "Socket timed out on send/recv operation\n"),
            std::pair(Cause::kStepRefused, false));
  EXPECT_EQ(death("srun: error: node1: tasks 0-3: Killed\n"), std::pair(Cause::kKilled, false));
}

TEST(FirstCause, TheRankWithTheReasonWins) {
  expect_cause_in_any_order(exited_rank(137, 1), Cause::kHostOom);
  expect_cause_in_any_order(exited_rank(137, 1, "", true), Cause::kHostOom);
  expect_cause_in_any_order(exited_rank(137, 0), Cause::kKilled);
  expect_cause_in_any_order(exited_rank(139, 0), Cause::kProgramError);
  expect_cause_in_any_order({.lost = true}, Cause::kKilled);
  expect_cause_in_any_order(
      {.report = protocol::Failure{"", "CUDA out of memory. Tried to allocate 2.00 GiB", false}},
      Cause::kDeviceOom);
}

TEST(FirstCause, EvidenceOutranksText) {
  expect_cause_in_any_order(exited_rank(137, 0, "RuntimeError: CUDA out of memory.\n"), Cause::kKilled);
  expect_cause_in_any_order(exited_rank(137, 1, "ValueError: bad\n"), Cause::kHostOom);
}

TEST(FirstCause, WhenTheWholeStepIsKilledSlurmTellsWhy) {
  const AttemptEvidence evidence{.ranks = {{.lost = true}, {.lost = true}},
                                 .order = {1, 0},
                                 .step_output = "srun: error: node1: task 1: Out Of Memory\n",
                                 .step_status = 1};
  EXPECT_EQ(first_cause(evidence).cause, Cause::kHostOom);
}

}  // namespace rebatch
