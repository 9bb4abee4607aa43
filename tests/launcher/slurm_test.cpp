#include <gmock/gmock.h>

#include <random>

#include "launcher/slurm/batch_script.h"
#include "launcher/slurm/requeue.h"
#include "launcher/step/layout.h"

namespace rebatch {

TEST(Slurm, ReadsItsDurationsAndLists) {
  EXPECT_EQ(parse_slurm_duration("2-03:04:05"), ((2 * 24 + 3) * 60 + 4) * 60 + 5);
  EXPECT_EQ(parse_slurm_duration("04:05"), 245);
  for (const char* text : {"UNLIMITED", "Partition_Limit", "", "1:2:3:4", "-1:00"})
    EXPECT_FALSE(parse_slurm_duration(text));
  EXPECT_EQ(least_per_node("16(x2),8,12(x3)"), 8);
}

TEST(Slurm, AJobsNameCannotPassForItsFields) {
  const JobFields job = parse_job_fields(
      "JobId=7 JobName=a TimeLimit=00:00:01\n   Account=(null) QOS=long\n   RunTime=00:00:09 "
      "TimeLimit=1-00:00:00\n"
      "   NumNodes=2-2 NumTasks=16 CPUs/Task=3\n   NtasksPerN:B:S:C=8:0:*:*\n   WorkDir=/a b\n   "
      "TresPerNode=gres:gpu:a100:8\n");
  EXPECT_THAT(successor_options(job),
              testing::UnorderedElementsAre("--job-name=a TimeLimit=00:00:01", "--qos=long",
                                            "--time=1-00:00:00", "--nodes=2", "--ntasks-per-node=8",
                                            "--cpus-per-task=3", "--chdir=/a b", "--gres=gpu:a100:8"));
}

// As Slurm 26.05 prints them.
TEST(Slurm, ASuccessorReadsTheFieldsOfNewerReleases) {
  const JobFields job = parse_job_fields(
      "JobId=7 JobName=a\n   NumNodes=1 NumTasks=N/A CPUs/Task=4\n   MinCPUsNode=4 MinMemoryNode=2.50G\n"
      "   OverSubscribe=NO Exclusive=NO Licenses=(null)\n   SubmitLine=sbatch a.sh WorkDir=/wrong\n   "
      "WorkDir=/w\n"
      "   TresPerTask=cpu=4,gres/gpu:a100=2\n");
  EXPECT_THAT(successor_options(job),
              testing::UnorderedElementsAre("--job-name=a", "--nodes=1", "--cpus-per-task=4", "--mem=2560M",
                                            "--chdir=/w", "--gpus-per-task=a100:2"));
}

TEST(Slurm, ReadsANodesGpusInEveryReleasesWords) {
  for (const auto& [gres, gpus] : std::initializer_list<std::pair<const char*, NodeGpus>>{
           {"", {}},
           {"nic:2(IDX:0-1),gpu_memory:40G(CNT:40)", {}},
           {"gpu:8(IDX:0-7)", {8, "0,1,2,3,4,5,6,7"}},
           {"gpu(IDX:2)", {1, "2"}},
           {"nic:1(IDX:0),gpu:v100:1(IDX:6),gpu:a100:3(IDX:0-1,4)", {4, "0,1,4,6"}},
           {"gpu:1g.5gb:2(IDX:9-10)", {2, "9,10"}},
           {"gpu(CNT:2)", {2, ""}},
           {"gpu:a100:2", {2, ""}},
           {"shard:2(IDX:1)", {1, "1", true}},
           {"shard:a100:6(0/4,4/4,2/4)", {2, "1,2", true}},
           {"mps:50(IDX:0)", {1, "0", true}}}) {
    EXPECT_EQ(parse_node_gpus(gres), gpus) << gres;
  }
}

TEST(Slurm, AStepNamesWhatTheJobHolds) {
  using testing::ElementsAre;
  const GpuGrant even{{{"a", {8}}, {"b", {8}}}, {"nic:1"}};
  EXPECT_THAT(even.step_options({{"b", 1}}), ElementsAre("--gpus-per-node=8", "--gres=nic:1"));
  const GpuGrant uneven{{{"a", {7}}, {"b", {1}}}};
  EXPECT_THAT(uneven.step_options({{"a", 7}, {"b", 1}}), ElementsAre("--gpus-per-task=1", "--gpu-bind=none"));
  EXPECT_THAT(uneven.step_options({{"a", 4}, {"b", 4}}), ElementsAre("--gpus-per-node=1"));
  EXPECT_THAT((GpuGrant{{{"a", {1, "0", true}}}}.step_options({{"a", 1}})), ElementsAre());
}

TEST(Slurm, RanksAreSpreadAsEvenlyAsTheGpusAllow) {
  std::mt19937_64 random(12);
  for (int round = 0; round < 500; ++round) {
    std::vector<std::int64_t> gpus(1 + random() % 6);
    std::int64_t all = 0;
    for (std::int64_t& count : gpus) all += count = static_cast<std::int64_t>(random() % 9);
    const auto world = static_cast<std::int64_t>(random() % (all + 1));
    const std::vector<std::int64_t> ranks = ranks_on_gpus(world, gpus);
    EXPECT_EQ(Layout(std::vector<std::string>(gpus.size()), ranks).world(), world);
    for (std::size_t node = 0; node < gpus.size(); ++node) {
      EXPECT_LE(ranks[node], gpus[node]);
      EXPECT_TRUE(ranks[node] == gpus[node] || ranks[node] + 1 >= std::ranges::max(ranks));
    }
  }
}

TEST(Slurm, AnyTextIsOneWordToTheShell) {
  std::mt19937 random(8);
  const std::string letters = "a '\"\\$`(){};&|<>*?#~\r\n\té";
  std::string script = "printf '%s\\0'";
  std::string expected;
  for (int i = 0; i < 500; ++i) {
    std::string word(random() % 8, ' ');
    for (char& letter : word) letter = letters[random() % letters.size()];
    script.append(" ").append(shell_word(word));
    expected.append(word).push_back('\0');
  }
  EXPECT_EQ(capture({{"sh", "-c", script}}, Errors::kCapture, std::nullopt).output, expected);
}

}  // namespace rebatch
