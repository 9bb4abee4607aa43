#pragma once

#include "common/error.h"
#include "spank_plugin/exports.h"

namespace rebatch::plugin {

inline ReservedGpu part_of(const std::string& uuid, Bytes bytes, int slurm_index = -1) {
  return {uuid, slurm_index, 20 * kGiB, 16 * kGiB, bytes};
}

// One task with 4.5 GiB of a 20 GiB GPU, so that its cap is 4 GiB, or a fifth.
inline Allotment small_allotment() { return {.admission = {{part_of("GPU-a", 4608 * kMiB)}}}; }

inline Environment exported(Environment environment, const Allotment& allotment = small_allotment(),
                            const Settings& settings = {}, bool driver_enforces = false) {
  export_limits(environment, allotment, settings, driver_enforces);
  return environment;
}

}  // namespace rebatch::plugin
