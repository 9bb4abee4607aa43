#include "trainers/engine/device.h"

#include <dlfcn.h>

#include "common/environment.h"
#include "common/error.h"

namespace rebatch {
namespace {

// Why this process ought to have a GPU.
std::optional<std::string> gpu_grant() {
  for (const char* name : {kGpusVariable, "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"}) {
    const auto value = env_text(name);
    if (value && *value != "-1" && *value != "NoDevFiles")
      return fmt::format("{}={} grants GPUs", name, *value);
  }
  // Outside Slurm the machine's GPUs are the user's, unless they were hidden on purpose.
  if (!env_text("SLURM_JOB_ID") && std::getenv("CUDA_VISIBLE_DEVICES") == nullptr &&
      fs::exists("/dev/nvidia0")) {
    return "this machine has a GPU";
  }
  return std::nullopt;
}

Hardware cuda_hardware() {
  // The program knows where its torch is, and the module only where one may have been installed beside it.
  dlopen("libtorch_cuda.so", RTLD_NOW);
  void* module = dlopen("librebatch_cuda.so", RTLD_NOW);
  if (module == nullptr) throw UserError("this build's GPU module does not load ({})", dlerror());
  Hardware hardware{};
  reinterpret_cast<decltype(&rebatch_cuda_hardware)>(dlsym(module, "rebatch_cuda_hardware"))(hardware);
  return hardware;
}

}  // namespace

Hardware find_hardware(DeviceChoice choice) {
  if (choice == DeviceChoice::kCpu) return cpu_hardware();
  const auto reason = choice == DeviceChoice::kCuda ? "resources.device is \"cuda\"" : gpu_grant();
  if (!reason && !fs::exists("/dev/nvidiactl") && !fs::exists("/dev/dxg")) return cpu_hardware();
  try {
    return cuda_hardware();
  } catch (const std::exception& error) {
    if (!reason) return cpu_hardware();
    throw UserError("{}, but no GPU can be used: {}. Put that right, or set resources.device = \"cpu\"",
                    *reason, error.what());
  }
}

}  // namespace rebatch
