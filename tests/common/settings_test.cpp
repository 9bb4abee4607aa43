#include <gmock/gmock.h>

#include <random>

#include "common/error.h"
#include "common/job/job.h"
#include "tests/temporary_tree.h"

namespace rebatch {
namespace {

using testing::HasSubstr;

constexpr const char* kLeastJob = "[run]\ndir = 'r'\n[batch]\nglobal = 8\n";

Job job_from(const std::string& text, const std::vector<std::string>& overrides = {}) {
  Settings settings({"job.toml", "/home/a", text, overrides});
  Job job = Job::read(settings);
  settings.reject_unknown();
  return job;
}

std::string complaint(const std::string& text, const std::vector<std::string>& overrides = {}) {
  try {
    job_from(text, overrides);
    return "none";
  } catch (const UserError& error) {
    return error.what();
  }
}

}  // namespace

TEST(Settings, OverridesAreTomlOrElseText) {
  const Job job =
      job_from(kLeastJob, {"batch.micro=4", "run.dir=../2027", "slurm.account=0123", "slurm.time=90",
                           "resources.host_memory=2G", "resources.device=CPU", "memory.guard=false"});
  EXPECT_EQ(job.micro_batch, 4);
  EXPECT_EQ(job.dir, "/home/2027");
  EXPECT_EQ(job.account, "0123");
  EXPECT_EQ(job.time_limit, "90");
  EXPECT_EQ(job.host_memory, 2 * kGiB);
  EXPECT_EQ(job.device, DeviceChoice::kCpu);
  EXPECT_FALSE(job.guard);
}

TEST(Settings, ComplaintsNameThePlaceAndTheCure) {
  const std::string least = kLeastJob;
  EXPECT_EQ(complaint(least + "mikro = 2"), "job.toml:5: unknown key batch.mikro; did you mean batch.micro?");
  EXPECT_EQ(complaint("run.dir = 'r'\nbatch.globl = 8"),
            "job.toml:2: unknown key batch.globl; did you mean batch.global?");
  EXPECT_THAT(complaint("run.dir = 'r'"), HasSubstr("batch.global is missing"));
  EXPECT_THAT(complaint(least + "micro = 2.0"), HasSubstr("job.toml:5: batch.micro must be a whole number"));
  EXPECT_THAT(complaint(least + "group = 3"), HasSubstr("job.toml:5: batch.group must divide"));
  EXPECT_THAT(complaint(least + "micro = "), HasSubstr("job.toml:5:"));
  EXPECT_THAT(complaint(least, {"run.grace=nan"}),
              HasSubstr("--set run.grace=nan: run.grace must be a number"));
  EXPECT_THAT(complaint(least, {"batch.micro"}), HasSubstr("KEY=VALUE"));
  EXPECT_THAT(complaint("batch.global = 1\nrun.dir = \"C:\\temp\""), HasSubstr("control character"));
}

TEST(Settings, TheLargestFileCannotOverflowTheStack) {
  std::string key;
  while (key.size() < 32 * kKiB - 100) key += "a.";
  EXPECT_THAT(complaint(kLeastJob + key + "a = 1"), HasSubstr("unknown key"));
  const TemporaryTree tree;
  EXPECT_THROW(JobSource::read(tree.put("job.toml", key + key)), UserError);
  EXPECT_THROW(JobSource::read(tree.root()), UserError);
}

TEST(Settings, AnyDamageGivesASoundJobOrAComplaint) {
  const std::string whole =
      std::string(kLeastJob) + "micro = 'auto'\ngroup = 2\n[resources]\nnodes = 2\nhost_memory = '4G'\n";
  const std::string letters = "[]=.'\"\n\r #-09aeG{},";
  std::mt19937 random(3);
  int refused = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string text = whole;
    for (int edits = 1 + i % 3; edits > 0; --edits)
      text.replace(random() % text.size(), random() % 2, 1, letters[random() % letters.size()]);
    if (const std::string said = complaint(text); said != "none") {
      ASSERT_TRUE(said.starts_with("job.toml")) << said;
      ++refused;
      continue;
    }
    const Job job = job_from(text);
    ASSERT_TRUE(job.global_batch > 0 && job.global_batch % job.group == 0 && job.nodes.value_or(1) > 0)
        << text;
  }
  EXPECT_TRUE(refused > 1000 && refused < 3000) << refused;
}

}  // namespace rebatch
