#include <gtest/gtest.h>

#include "tests/spank_plugin/fixtures.h"

namespace rebatch::plugin {
namespace {

TEST(Caps, KeepTheUsersLowerOnesAndLowerTheRest) {
  struct Case {
    std::string name, before, after;
  };
  for (const auto& [name, before, after] : std::vector<Case>{
           {"PYTORCH_ALLOC_CONF", "per_process_memory_fraction:0.1", "per_process_memory_fraction:0.1"},
           {"PYTORCH_ALLOC_CONF", "per_process_memory_fraction: 0.9,roundup_power2_divisions:[256:1,>:8]",
            "roundup_power2_divisions:[256:1,>:8],per_process_memory_fraction:0.2"},
           {"PYTORCH_CUDA_ALLOC_CONF", "per_process_memory_fraction:1", "per_process_memory_fraction:0.2"},
           {"PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64", "max_split_size_mb:64"},
           {"PYTORCH_CUDA_ALLOC_CONF", "", ""},
           {"XLA_PYTHON_CLIENT_MEM_FRACTION", ".10", ".10"},
           {"XLA_CLIENT_MEM_FRACTION", ".90", "0.2"},
           {"CUPY_GPU_MEMORY_LIMIT", "10%", "10%"},
           {"CUPY_GPU_MEMORY_LIMIT", "50%", "4294967296"},
           {"CUPY_GPU_MEMORY_LIMIT", "0", "4294967296"},
           {"TF_PER_DEVICE_MEMORY_LIMIT_MB", "9000", "4096"},
           {"TF_FORCE_GPU_ALLOW_GROWTH", "false", "false"},
           {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "0=1G", "0=1G"}}) {
    EXPECT_EQ(exported({{name, before}}).at(name), after) << name << '=' << before;
  }
}

TEST(Caps, UseTheOldTorchNameWhereTheSiteAllows) {
  const auto after = exported({{"PYTORCH_CUDA_ALLOC_CONF", "a:1"}}, small_allotment(), {.old_torch = false});
  EXPECT_EQ(after.at("PYTORCH_CUDA_ALLOC_CONF"), "a:1,per_process_memory_fraction:0.2");
}

TEST(Caps, NeverLeaveBothOfJaxsNames) {
  Environment script = exported({});
  ASSERT_TRUE(script.contains("XLA_PYTHON_CLIENT_MEM_FRACTION"));
  script["XLA_CLIENT_MEM_FRACTION"] = "0.1";
  EXPECT_FALSE(exported(script).contains("XLA_PYTHON_CLIENT_MEM_FRACTION"));
}

TEST(Caps, LeaveJaxItsDefaultWhereThatFits) {
  const Allotment whole{.admission = {{part_of("GPU-a", 16 * kGiB)}}};
  EXPECT_FALSE(exported({}, whole).contains("XLA_PYTHON_CLIENT_MEM_FRACTION"));
}

TEST(Caps, AreSplitAmongTheTasksOfAGpu) {
  const Allotment shared{.admission = {{part_of("GPU-a", 9 * kGiB), part_of("GPU-b", 12 * kGiB)}},
                         .tasks = 5};
  const Environment after = exported({}, shared);
  EXPECT_EQ(after.at("REBATCH_GPU_MEMORY_LIMIT"), std::to_string(9 * kGiB));
  EXPECT_EQ(after.at("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"), "GPU-a=2560MB,GPU-b=2560MB");
}

TEST(Caps, AreFractionsOfTheLimitWhereTheDriverEnforcesIt) {
  EXPECT_EQ(exported({}, small_allotment(), {}, true).at("PYTORCH_ALLOC_CONF"),
            "per_process_memory_fraction:0.888");
}

TEST(Caps, OfAnOuterJobLeaveNoTrace) {
  const Environment users{{"PYTORCH_ALLOC_CONF", "expandable_segments:True"}};
  const Allotment larger{.admission = {{part_of("GPU-b", 9 * kGiB)}}};
  EXPECT_EQ(exported(exported(users), larger), exported(users, larger));
}

}  // namespace
}  // namespace rebatch::plugin
