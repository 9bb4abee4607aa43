#include <gtest/gtest.h>

#include <random>

#include "tests/spank_plugin/parser_laws.h"

namespace rebatch::plugin {
namespace {

TEST(Parsers, KeepTheirLawsOnDamagedInput) {
  auto seeds = split(read_file(REBATCH_PARSER_SEEDS).value(), '\n');
  for (auto& seed : seeds) std::replace(seed.begin(), seed.end(), '|', '\n');
  std::mt19937 random(2027);
  for (int round = 0; round < 5000; ++round) {
    std::string text = seeds[random() % seeds.size()];
    for (unsigned edits = random() % 4; edits > 0; --edits) {
      const std::string& other = seeds[random() % seeds.size()];
      const std::string piece = random() % 2 == 0 ? other.substr(random() % other.size(), random() % 30)
                                                  : std::string(random() % 2, static_cast<char>(random()));
      text.replace(random() % (text.size() + 1), random() % 4, piece);
    }
    ASSERT_NO_THROW(check_parser_laws(text)) << text;
  }
}

TEST(Share, ReadsSizesAndPercentages) {
  EXPECT_EQ(Share::parse("1.5G")->of(0), 1536 * kMiB);
  EXPECT_EQ(Share::parse("300")->of(0), 300 * kMiB);
  EXPECT_EQ(Share::parse("12.5%")->of(80 * kGiB), 10 * kGiB);
  for (const char* bad : {"", "%", "0", "0%", "-5%", "100.1%", "nan%", "inf", "1K", "5 %", "1G%"}) {
    EXPECT_FALSE(Share::parse(bad)) << bad;
  }
}

TEST(Share, PercentagesThatAddUpFitTogether) {
  for (Bytes capacity = kGiB; capacity < 200 * kGiB; capacity += 987'654'321) {
    EXPECT_LE(Share{.percent = 33}.of(capacity) + Share{.percent = 67}.of(capacity), capacity);
    EXPECT_GT(Share{.percent = 100}.of(capacity), capacity - kMiB);
  }
}

TEST(Settings, RefuseWhatTheyCannotUse) {
  for (const std::string word : {"state=run", "mode", "mode=", "max_gpus=0", "partitions=,", "nvml_timeout=0",
                                 "grace=-1", "nvml=libevil.so", "=", "observe"}) {
    EXPECT_THROW(Settings::parse({&word, 1}), UserError) << word;
  }
}

TEST(Reservation, AnImplausibleEntryCountsAsDamaged) {
  for (const Bytes bytes : {Bytes{-1}, Bytes{0}, 17 * kGiB}) {
    EXPECT_FALSE(parse_reservation(format_reservation({1, 1, "/job_1", {part_of("GPU-a", bytes)}})));
  }
  EXPECT_FALSE(parse_reservation(format_reservation({1, 1, "/job_1", {}})));
}

TEST(CallsLauncher, LooksAtCommandsAndNotComments) {
  EXPECT_TRUE(calls_launcher("#!/bin/sh\nexec '/opt/my tools/rebatch'\trun job.toml"));
  EXPECT_TRUE(calls_launcher("rebatch run -- python train.py # go"));
  EXPECT_FALSE(calls_launcher("# rebatch run job.toml\npython train.py # or rebatch run"));
  EXPECT_FALSE(calls_launcher("rebatch status run\nrebatch-train run"));
}

TEST(Submission, AddsGpusOnlyWhereTheUserChoseNone) {
  const auto added = [](const SlurmOptions& given, const Settings& settings = {}) {
    return plan_submission({{}, Share{.bytes = 3 * kGiB}}, given, settings).added;
  };
  const SlurmOptions one_gpu{{"gpus-per-node", "1"}};
  EXPECT_EQ(added({}), one_gpu);
  EXPECT_EQ(added({{"gres", "gres:nic:1"}, {"tres-per-task", "cpu=4"}}), one_gpu);
  EXPECT_EQ(added({{"gres", "gres/nic:1"}}, {.shard_size = 2 * kGiB}),
            (SlurmOptions{{"gres", "nic:1,shard:2"}}));
  EXPECT_EQ(added({{"partition", "b"}}, {.unmanaged = {"a"}}), one_gpu);
  EXPECT_TRUE(added({}, {.unmanaged = {"all"}}).empty());
  for (const SlurmOptions& given : std::vector<SlurmOptions>{{{"gres", "gres/mps:50"}},
                                                             {{"tres-per-task", "gres/gpu=1"}},
                                                             {{"ntasks-per-gpu", "2"}},
                                                             {{"jobid", "7"}}}) {
    EXPECT_TRUE(added(given).empty()) << given.begin()->first;
  }
}

TEST(Submission, CountsGpusOfSeveralTypes) {
  const SlurmOptions given{{"gres", "gres/gpu:a100:2,gres/gpu:v100,gres/nic:4"}};
  EXPECT_NO_THROW(plan_submission({3}, given, {}));
  EXPECT_THROW(plan_submission({4}, given, {}), UserError);
}

TEST(Grant, FindsMigInstancesByNameAndWholeGpusByIndex) {
  const std::vector<Gpu> gpus{{.uuid = "GPU-a", .index = 0},
                              {.uuid = "MIG-x", .index = 1},
                              {.uuid = "MIG-y", .index = 2},
                              {.uuid = "GPU-b", .index = 3}};
  const auto grant = Grant::read(
      {{"SLURM_STEP_GPUS", "1,3"}, {"SLURM_JOB_GPUS", "0"}, {"CUDA_VISIBLE_DEVICES", "MIG-y,GPU-a"}}, false);
  ASSERT_EQ(grant.devices.size(), 2);
  EXPECT_EQ(identify(grant.devices[0], gpus, false).uuid, "MIG-y");
  EXPECT_EQ(identify(grant.devices[1], gpus, false).uuid, "GPU-b");
  EXPECT_THROW(identify({0, "MIG-z"}, gpus, false), UserError);
}

}  // namespace
}  // namespace rebatch::plugin
