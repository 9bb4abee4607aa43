#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/nvml.h"

namespace rebatch::plugin {

// A job's or a task's variables.
using Environment = std::map<std::string, std::string, std::less<>>;

inline constexpr const char* kCudaDevicesVariable = "CUDA_VISIBLE_DEVICES";

// Empty if it is not set.
std::string value_of(const Environment& environment, std::string_view name);

// The GPUs that Slurm gave a step on this node.
struct Grant {
  struct Device {
    int index;         // on the node, whatever ConstrainDevices renumbers
    std::string name;  // as CUDA knows it in the step: a number or a UUID
  };

  std::vector<Device> devices;
  int shards = 0;

  // Slurm overwrites or clears SLURM_JOB_GPUS in a step that has the whole job, and SLURM_STEP_GPUS in any
  // other. Whichever of the two it leaves alone is the user's to forge.
  static Grant read(const Environment& environment, bool whole_job);

  bool has(int index) const;
};

// Finds a granted device among the driver's. Throws UserError if it is not there.
const Gpu& identify(const Grant::Device& device, const std::vector<Gpu>& gpus, bool number_by_minor);

}  // namespace rebatch::plugin
