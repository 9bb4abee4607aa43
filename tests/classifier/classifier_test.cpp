#include "launcher/cause/classifier/classifier.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <array>
#include <random>

namespace rebatch {
namespace {

using testing::HasSubstr;

const std::string kOom = "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB\n";
const std::string kBug = "KeyError: 'label'\n";
const std::string kPeer = "RuntimeError: Connection closed by peer [192.0.2.1]:1\n";
const std::string kTimeLimit = "*** JOB 7 ON gpu7 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n";

std::string steps(int count) {
  std::string text;
  for (int step = 0; step < count; ++step) text += fmt::format("step {} loss 0.5\n", step);
  return text;
}

Finding classify(std::string_view log, std::optional<int> exit_status = 1) {
  LogClassifier classifier;
  classifier.feed(log);
  return classifier.finish(exit_status);
}

TEST(Classifier, FallsBackOnTheExitStatus) {
  EXPECT_EQ(classify("", 1).cause, Cause::kProgramError);
  EXPECT_EQ(classify("", 137).cause, Cause::kKilled);
  EXPECT_EQ(classify("", 139).cause, Cause::kProgramError);
  EXPECT_EQ(classify("", 143).cause, Cause::kPreempted);
  EXPECT_EQ(classify("", 135).cause, Cause::kShmFull);
  EXPECT_TRUE(classify("", 135).doubtful);
  EXPECT_EQ(classify(steps(3), 137).line, "");
}

TEST(Classifier, FindsNoFailureInAHealthyLog) {
  EXPECT_FALSE(classify(steps(3), 0).failed);
  EXPECT_FALSE(classify(steps(3) + "Test Error: 0.25\n", std::nullopt).failed);
  EXPECT_FALSE(classify(kOom + steps(500), 0).failed);
}

TEST(Classifier, TrustsTheLogOverABatchScriptThatEndedWell) {
  EXPECT_EQ(classify(kOom, 0).cause, Cause::kDeviceOom);
}

TEST(Classifier, ForgetsAnErrorThatTheProgramOutlived) {
  EXPECT_EQ(classify(kOom + steps(10) + kBug).cause, Cause::kProgramError);
  EXPECT_EQ(classify(kOom + steps(10) + kTimeLimit).cause, Cause::kPreempted);
  EXPECT_EQ(classify(kOom + steps(10), 137).cause, Cause::kKilled);
  EXPECT_EQ(classify(kOom + steps(500) + kPeer).cause, Cause::kPeerFailure);
  EXPECT_EQ(classify(kOom + "OOM, skipping batch\n" + steps(2) + kBug).cause, Cause::kProgramError);
}

TEST(Classifier, ReportsTheSizeOfTheLastOomOnly) {
  EXPECT_EQ(classify("CUDA out of memory. Tried to allocate 1.00 GiB\n" + steps(10) + kOom).requested_bytes,
            20 * kMiB);
}

TEST(Classifier, LooksPastOutputThatWasFlushedOnTheWayOut) {
  EXPECT_EQ(classify(kOom + steps(100)).cause, Cause::kDeviceOom);
  EXPECT_EQ(classify(kOom + steps(100) + kPeer, 134).cause, Cause::kDeviceOom);
}

TEST(Classifier, KeepsTheSchedulersNoticeUntilTheJobIsKilled) {
  EXPECT_EQ(classify(kTimeLimit + steps(500) + "srun: error: gpu7: task 0: Killed\n", 137).cause,
            Cause::kPreempted);
}

TEST(Classifier, JudgesTheLastLifeOfARequeuedJob) {
  EXPECT_EQ(classify(kTimeLimit + steps(10) + kBug).cause, Cause::kProgramError);
  EXPECT_EQ(classify(kTimeLimit + kOom).cause, Cause::kDeviceOom);
}

TEST(Classifier, CleansTheLine) {
  const Finding finding =
      classify("ok\r\n\xEF\xBB\xBF \x1b[1;31mKeyError\x1b[0m:\xC2\xA0'caf\xC3\xA9\xFF'\r\n");
  EXPECT_EQ(finding.line, "KeyError: 'caf\xC3\xA9'");
  EXPECT_EQ(finding.line_number, 2);
}

TEST(Classifier, SaysWhenOthersHoldTheGpu) {
  const Finding finding = classify(
      "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
      "80.00 GiB of which 1.00 GiB is free. Process 12 has 70.00 GiB memory in use. Including non-PyTorch "
      "memory, this process has 9.00 GiB memory in use.");
  EXPECT_EQ(finding.memory.capacity, 80 * kGiB);
  EXPECT_EQ(finding.memory.free, kGiB);
  EXPECT_EQ(finding.memory.used_by_process, 9 * kGiB);
  EXPECT_EQ(finding.memory.used_by_others, 70 * kGiB);
  EXPECT_THAT(finding.advice, HasSubstr("Other processes hold 70 GiB"));
}

TEST(Classifier, FindsAMessageAcrossACutInALongLine) {
  for (std::size_t before_cut = 0; before_cut <= kOom.size(); ++before_cut) {
    const Finding finding = classify(std::string(LineSplitter::kLongest - before_cut, '.') + kOom);
    EXPECT_EQ(finding.requested_bytes, 20 * kMiB) << before_cut;
    EXPECT_THAT(finding.line, HasSubstr("CUDA out of memory")) << before_cut;
  }
}

// One rank's reason survives any noise from the others, and any division of the bytes.
TEST(Classifier, FindsTheRootCauseUnderRandomNoise) {
  const std::array<std::pair<std::string, Cause>, 4> roots{{{kOom, Cause::kDeviceOom},
                                                            {kBug, Cause::kProgramError},
                                                            {"MemoryError\n", Cause::kHostOom},
                                                            {"Disk quota exceeded\n", Cause::kDiskFull}}};
  const std::array<std::string, 5> echoes{kPeer, "Traceback (most recent call last):\n",
                                          "  File \"a.py\", line 1, in f\n    f('Cannot allocate memory')\n",
                                          "srun: error: gpu7: task 1: Killed\r\n", "ChildFailedError:\n"};
  std::mt19937 random(2036);
  const auto noise = [&] {
    std::string text;
    for (auto lines = random() % 30; lines > 0; --lines) {
      text += echoes[random() % echoes.size()];
      const auto junk_bytes = random() % 50 == 0 ? 40000 : random() % 40;
      for (auto count = junk_bytes; count > 0; --count) text += static_cast<char>(random() % 160 + 96);
      text += '\n';
    }
    return text;
  };

  for (int round = 0; round < 200; ++round) {
    const auto& [line, cause] = roots[random() % roots.size()];
    std::string log = steps(random() % 20) + noise();
    log += fmt::format("\x1b[31m[rank{}]: {}", random() % 256, line);
    log += noise();

    LogClassifier classifier;
    for (std::size_t at = 0, size = 0; at < log.size(); at += size) {
      size = 1 + random() % (round % 2 == 0 ? 9 : 30000);
      classifier.feed(std::string_view(log).substr(at, size));
    }
    const Finding finding = classifier.finish(1);
    ASSERT_EQ(finding.cause, cause) << "round " << round;
    ASSERT_EQ(finding.line_number, classify(log).line_number) << "round " << round;
  }
}

}  // namespace
}  // namespace rebatch
