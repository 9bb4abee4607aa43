#include "spank_plugin/exports.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/environment.h"
#include "common/error.h"
#include "common/plugin_report.h"
#include "spank_plugin/caps.h"

namespace rebatch::plugin {
namespace {

void remove_inherited(Environment& environment) {
  remove_own_caps(environment);
  for (const char* name : {kGpusVariable, kGpuLimitVariable, kHostLimitVariable, kGpusBusyVariable}) {
    environment.erase(name);
  }
}

// Slurm's own list stands, with its renumbering and its binding of tasks, unless the step has only part of
// it.
void export_devices(Environment& environment, const Allotment& allotment) {
  std::vector<std::string> devices = allotment.uuids();
  const bool picked = std::ssize(devices) != allotment.granted;
  // Under ConstrainDevices Slurm reports the step's first GPUs for every bound task, whichever it really has,
  // so only its own names for them are safe to pass on.
  const Grant task = Grant::read(environment, allotment.whole_job);
  // Slurm 22.05 names no GPU at all to a task that is bound to none.
  const bool unnamed = task.devices.empty() && allotment.granted > 0;
  if (!unnamed && std::ssize(task.devices) < allotment.granted) {
    if (picked) {
      throw UserError(
          "tasks are bound to the step's {} GPUs, of which --rebatch-gpus keeps {}; make them agree",
          allotment.granted, devices.size());
    }
    devices.clear();
    for (const auto& device : task.devices) devices.push_back(device.name);
  }
  const std::string list = fmt::format("{}", fmt::join(devices, ","));
  environment[kGpusVariable] = list;
  if (picked || unnamed) environment[kCudaDevicesVariable] = list;
  // Slurm's numbers are in this order, and CUDA's default is fastest first.
  environment.try_emplace("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
}

// A framework's cap is per process and leaves out the CUDA context.
Cap cap_for(const Allotment& allotment, const Settings& settings, bool driver_enforces) {
  const auto& gpus = allotment.admission.gpus;
  const Bytes tasks_per_gpu = (allotment.tasks + std::ssize(gpus) - 1) / std::ssize(gpus);
  const Bytes per_task = allotment.gpu_limit() / std::max<Bytes>(1, tasks_per_gpu);
  Cap cap{.bytes = std::max(per_task - settings.context, per_task / 2), .uuids = allotment.uuids()};
  for (const auto& gpu : gpus)
    cap.total = std::max(cap.total, driver_enforces ? allotment.gpu_limit() : gpu.total);
  return cap;
}

}  // namespace

Bytes Allotment::gpu_limit() const {
  Bytes least = admission.gpus.empty() ? 0 : admission.gpus.front().bytes;
  for (const auto& gpu : admission.gpus) least = std::min(least, gpu.bytes);
  return least;
}

std::vector<std::string> Allotment::uuids() const {
  std::vector<std::string> list(admission.gpus.size());
  std::transform(admission.gpus.begin(), admission.gpus.end(), list.begin(),
                 [](auto& gpu) { return gpu.uuid; });
  return list;
}

std::string export_limits(Environment& environment, const Allotment& allotment, const Settings& settings,
                          bool driver_enforces) {
  remove_inherited(environment);
  if (allotment.host_limit > 0) environment[kHostLimitVariable] = std::to_string(allotment.host_limit);
  if (allotment.admission.gpus.empty()) return "";
  export_devices(environment, allotment);
  if (allotment.gpu_limit() == 0) return "";
  environment[kGpuLimitVariable] = std::to_string(allotment.gpu_limit());

  const bool capped =
      add_caps(environment, cap_for(allotment, settings, driver_enforces), settings.old_torch);
  const bool has_whole_gpus = allotment.gpu_limit() + kMiB > allotment.admission.gpus.front().capacity;
  if (capped || driver_enforces || has_whole_gpus) return "";
  return "PYTORCH_CUDA_ALLOC_CONF hides the cap that keeps PyTorch inside this job's share; "
         "with PyTorch 2.10 or later, call it PYTORCH_ALLOC_CONF";
}

void export_busy(Environment& environment, const std::string& reason) {
  remove_inherited(environment);
  environment[kCudaDevicesVariable].clear();
  environment[kGpusBusyVariable] = reason;
}

}  // namespace rebatch::plugin
