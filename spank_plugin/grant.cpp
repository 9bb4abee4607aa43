#include "spank_plugin/grant.h"

#include <algorithm>

#include "common/environment.h"
#include "common/error.h"
#include "spank_plugin/text.h"

namespace rebatch::plugin {

std::string value_of(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

Grant Grant::read(const Environment& environment, bool whole_job) {
  const auto small_number = [](std::string_view text) {
    const std::int64_t number = parse_integer(text).value_or(-1);
    return number >= 0 && number < 8192 ? static_cast<int>(number) : -1;
  };
  const auto indices = split(value_of(environment, whole_job ? "SLURM_JOB_GPUS" : "SLURM_STEP_GPUS"));
  auto names = split(value_of(environment, kCudaDevicesVariable));
  if (names.size() != indices.size()) names = indices;

  Grant grant{.shards = std::max(0, small_number(value_of(environment, "SLURM_SHARDS_ON_NODE")))};
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const int index = small_number(indices[i]);
    if (index >= 0 && !grant.has(index)) grant.devices.push_back({index, names[i]});
  }
  return grant;
}

bool Grant::has(int index) const {
  return std::any_of(devices.begin(), devices.end(),
                     [&](const Device& device) { return device.index == index; });
}

const Gpu& identify(const Grant::Device& device, const std::vector<Gpu>& gpus, bool number_by_minor) {
  // Slurm numbers MIG instances in an order of its own, and so names them. A whole GPU goes by its index, as
  // a name is the user's own where gres.conf has Flags=no_gpu_env.
  const bool by_name = device.name.starts_with("MIG-");
  const auto found = std::find_if(gpus.begin(), gpus.end(), [&](const Gpu& gpu) {
    return by_name ? gpu.uuid == device.name : (number_by_minor ? gpu.minor : gpu.index) == device.index;
  });
  if (found == gpus.end()) {
    throw UserError("Slurm granted GPU {}, which the NVIDIA driver does not show; tell your administrator",
                    by_name ? printable(device.name) : std::to_string(device.index));
  }
  return *found;
}

}  // namespace rebatch::plugin
