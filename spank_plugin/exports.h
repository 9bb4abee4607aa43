#pragma once

#include "spank_plugin/admission.h"
#include "spank_plugin/grant.h"

namespace rebatch::plugin {

// What an admitted step has on this node.
struct Allotment {
  Admission admission;
  int granted = 0;  // by Slurm
  bool whole_job = false;
  int tasks = 1;
  Bytes host_limit = 0;  // 0: none

  Bytes gpu_limit() const;  // the least over its GPUs; 0 if unknown
  std::vector<std::string> uuids() const;
};

// Puts the limits in one task's environment. Returns what the user should know about them, if anything.
// Where the driver enforces the limit, CUDA reports it as the GPU's size. Throws UserError.
std::string export_limits(Environment& environment, const Allotment& allotment, const Settings& settings,
                          bool driver_enforces);

// For a batch script that was let in only to requeue itself.
void export_busy(Environment& environment, const std::string& reason);

}  // namespace rebatch::plugin
