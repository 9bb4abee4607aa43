// The parts that touch a node: the ledger's files, /proc, cgroups and the driver.

#include <gmock/gmock.h>

#include <future>

#include "spank_plugin/evidence.h"
#include "spank_plugin/job_cgroup.h"
#include "tests/spank_plugin/fixtures.h"
#include "tests/temporary_tree.h"

namespace rebatch::plugin {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Node : public testing::Test {
 protected:
  Node() {
    settings.driver.library = tree.root() / "libnvidia-ml.so.1";
    fs::copy_file(REBATCH_STAND_IN_NVML, settings.driver.library);
    fs::create_directory(tree.root() / "held");
    tree.put("gpus", "gpu GPU-a 16384 1\ngpu GPU-b 16384 0\n");
  }

  Admission admit_job(JobId job, Bytes bytes) const {
    return admit({.job = job, .cgroup = "/job", .request = {1, Share{.bytes = bytes}}}, settings, ledger);
  }

  std::optional<MemoryCgroup> v2_cgroup(const std::string& path) const {
    tree.put("proc/1/cgroup", fmt::format("0::{}\n", path));
    fs::create_directories(tree.root() / fmt::format("sys/fs/cgroup{}", path));
    return MemoryCgroup::of("1", tree.root());
  }

  TemporaryTree tree;
  Ledger ledger{tree.root() / "state"};
  Settings settings{.unmanaged = {"all"}, .headroom = 0, .grace = {}};
};

TEST_F(Node, TheSurveyHasMigInstancesAndSkipsLostGpus) {
  tree.put("gpus", "lost - 0 0\ngpu GPU-a 0 0\nmig MIG-x 1024 0\nmig MIG-y 2048 0\ngpu GPU-b 4096 5\n");
  std::string many;  // more than the first query has room for
  for (int i = 0; i < 40; ++i) many += "MIG-y 10\n";
  tree.put(fmt::format("held/{}", getpid()), many);
  const auto gpus = survey_gpus(settings.driver).value();
  ASSERT_EQ(gpus.size(), 3);
  EXPECT_EQ(std::tuple(gpus[1].uuid, gpus[1].index, gpus[1].used()), std::tuple("MIG-y", 2, 400 * kMiB));
  EXPECT_EQ(gpus[1].processes.at(0).pid, getpid());
  EXPECT_FALSE(gpus[1].takes_limits);
  EXPECT_EQ(std::tuple(gpus[2].index, gpus[2].minor, gpus[2].free), std::tuple(3, 5, 4 * kGiB));
}

TEST_F(Node, ASickDriverIsAnErrorAndAMissingOneIsNot) {
  settings.driver.timeout = std::chrono::seconds(1);
  tree.put("gpus", "hang");
  EXPECT_THAT([&] { survey_gpus(settings.driver); }, ThrowsMessage<UserError>(HasSubstr("did not answer")));
  EXPECT_FALSE(survey_gpus({.library = tree.root() / "none.so"}));
  EXPECT_THAT([] { survey_gpus({.library = "libm.so.6"}); },
              ThrowsMessage<UserError>(HasSubstr("lacks nvmlInit_v2")));
}

TEST_F(Node, TheDriverIsAskedFromTheGivenCgroup) {
  tree.put("system/cgroup.procs", "");
  settings.driver.cgroup = tree.root() / "system";
  survey_gpus(settings.driver);
  EXPECT_EQ(read_file(tree.root() / "system/cgroup.procs"), "0");
}

TEST_F(Node, DriverLimitsAreSetOnAllCgroupsOrNone) {
  limit_gpu_memory(settings.driver, {"GPU-a", "GPU-b"}, {"/tmp"}, 1000);
  EXPECT_EQ(read_file(tree.root() / "limits"), "GPU-a /tmp 0 1000\nGPU-b /tmp 0 1000\n");
  EXPECT_THROW(limit_gpu_memory(settings.driver, {"GPU-a"}, {"/gone", "/"}, 1000), UserError);
  EXPECT_THAT(read_file(tree.root() / "limits").value(),
              testing::EndsWith("GPU-a / 0 18446744073709551615\n"));
}

TEST_F(Node, OnlyAJobsOwnV2CgroupsTakeADriverLimit) {
  const auto job = JobCgroup::of(7, v2_cgroup("/system.slice/slurmstepd.scope/sEKN/step_0/slurm"));
  EXPECT_EQ(job.mark, "/sEKN");
  EXPECT_EQ(job.outside, tree.root() / "sys/fs/cgroup/system.slice/slurmstepd.scope/system");
  EXPECT_TRUE(job.can_take_driver_limit(v2_cgroup("/system.slice/slurmstepd.scope/sEKN/step_0/user/task_1")));
  EXPECT_FALSE(job.can_take_driver_limit(v2_cgroup("/system.slice/slurmd.service")));
  tree.put("proc/1/cgroup", "4:memory:/sEKN/step_0\n");
  EXPECT_FALSE(job.can_take_driver_limit(MemoryCgroup::of("1", tree.root())));
  EXPECT_EQ(JobCgroup::of(7, MemoryCgroup::of("1", tree.root())).mark, "/job_7");
}

TEST_F(Node, AReservationLastsWhileAnyStepKeepsItAlive) {
  Fd first = ledger.keep_alive(7), second = ledger.keep_alive(7);
  const Fd neighbour = ledger.keep_alive(8);
  admit_job(7, kGiB);
  first.reset();
  EXPECT_THAT(ledger.sweep(), ElementsAre());
  EXPECT_EQ(ledger.folder().totals(), (BytesByGpu{{"GPU-a", kGiB}}));
  second.reset();
  EXPECT_THAT(ledger.sweep(), ElementsAre(7));
  EXPECT_TRUE(ledger.folder().totals().empty());
}

TEST_F(Node, RacingJobsGetExactlyWhatThereIs) {
  std::vector<Fd> alive;
  std::vector<std::future<bool>> racers;
  for (JobId job = 1; job <= 40; ++job) {
    alive.push_back(ledger.keep_alive(job));
    racers.push_back(std::async(std::launch::async, [&, job] {
      try {
        ledger.reserve([&](const std::vector<Reservation>& others) {
          const Candidate gpu{part_of("GPU-a", 0), 16 * kGiB - sum_by_gpu(others)["GPU-a"]};
          return place({job}, {1, Share{.bytes = kGiB}}, {gpu}, settings);
        });
        return true;
      } catch (const Busy&) {
        return false;
      }
    }));
  }
  EXPECT_EQ(std::count_if(racers.begin(), racers.end(), [](auto& racer) { return racer.get(); }), 16);
}

TEST_F(Node, TheLedgerNeedsAFolderThatOthersCannotChange) {
  fs::create_directory(tree.root() / "open");
  fs::permissions(tree.root() / "open", fs::perms::all);
  fs::create_directory_symlink("open", tree.root() / "link");
  for (const char* state : {"open", "open/", "open/below", "link", "link/below"}) {
    EXPECT_THROW(Ledger(tree.root() / state), UserError) << state;
  }
  EXPECT_TRUE(fs::is_empty(tree.root() / "open"));
}

TEST_F(Node, EvidenceNamesAJobOnlyForItsOwnersProcesses) {
  for (const auto& [pid, uid, cgroup] :
       {std::tuple(10, 500, "job_2"), {11, 666, "job_2"}, {12, 500, "job_22"}}) {
    tree.put(fmt::format("proc/{}/cgroup", pid), fmt::format("0::/x/{}/step_0\n", cgroup));
    tree.put(fmt::format("proc/{}/status", pid), fmt::format("Name:\tx\nUid:\t{0}\t{0}\n", uid));
  }
  const Gpu gpu{.uuid = "GPU-a",
                .total = 20 * kGiB,
                .free = 4 * kGiB,
                .processes = {{10, 9 * kGiB}, {11, kGiB}, {12, 2 * kGiB}}};
  const std::vector<Reservation> ledger{{2, 500, "/job_2", {part_of("GPU-a", 8 * kGiB)}}};
  const auto [report, crowded] = gpu_evidence(1, small_allotment(), {gpu}, ledger, true, tree.root());
  EXPECT_TRUE(crowded);
  EXPECT_THAT(report.text, testing::EndsWith("job 2 held 9 GiB of GPU-a (it reserved 8 GiB); "
                                             "processes with no reservation held 7 GiB of GPU-a"));
  EXPECT_THAT(gpu_evidence(1, small_allotment(), {gpu}, ledger, false, tree.root()).report.text,
              HasSubstr(": another job held 9 GiB"));
}

}  // namespace
}  // namespace rebatch::plugin
