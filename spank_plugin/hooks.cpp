// The callbacks that Slurm looks for.

extern "C" {
#include <slurm/spank.h>
}

#include <array>
#include <cstdlib>

#include "common/environment.h"
#include "common/size.h"

extern "C" {
extern const char plugin_name[] = "rebatch";
extern const char plugin_type[] = "spank";
extern const unsigned plugin_version = SLURM_VERSION_NUMBER;
extern const unsigned spank_plugin_version = 1;
}

namespace {

bool used = false;
std::optional<rebatch::Bytes> gpu_memory;

int on_gpus(int, const char* value, int remote) {
  used = true;
  if (remote) return 0;
  if (rebatch::parse_integer(value).value_or(0) < 1) return -1;
  return setenv("SBATCH_GPUS_PER_NODE", value, 0);
}

int on_gpu_memory(int, const char* value, int remote) {
  used = true;
  gpu_memory = rebatch::parse_size(value);
  return gpu_memory || remote ? 0 : -1;
}

}  // namespace

extern "C" int slurm_spank_init(spank_t spank, int, char**) {
  static std::array<spank_option, 2> options{
      {{const_cast<char*>("rebatch-gpus"), const_cast<char*>("N"), const_cast<char*>("GPUs per node"), 1, 0,
        on_gpus},
       {const_cast<char*>("rebatch-gpu-mem"), const_cast<char*>("SIZE"), const_cast<char*>("memory per GPU"),
        1, 0, on_gpu_memory}}};
  for (auto& option : options) spank_option_register(spank, &option);
  return 0;
}

extern "C" int slurm_spank_task_init(spank_t spank, int, char**) {
  using namespace rebatch;
  if (!used) return 0;
  std::array<char, 4096> devices{};
  if (spank_getenv(spank, "CUDA_VISIBLE_DEVICES", devices.data(), devices.size()) == ESPANK_SUCCESS) {
    spank_setenv(spank, kGpusVariable, devices.data(), 1);
  }
  if (gpu_memory) spank_setenv(spank, kGpuLimitVariable, std::to_string(*gpu_memory).c_str(), 1);
  std::uint64_t mebibytes = 0;
  if (spank_get_item(spank, S_JOB_ALLOC_MEM, &mebibytes) == ESPANK_SUCCESS && mebibytes > 0) {
    spank_setenv(spank, kHostLimitVariable, std::to_string(mebibytes * kMiB).c_str(), 1);
  }
  return 0;
}
