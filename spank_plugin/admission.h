#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spank_plugin/ledger.h"
#include "spank_plugin/placement.h"

namespace rebatch::plugin {

// A step that wants to start on this node.
struct Applicant {
  JobId job = 0;
  std::uint32_t uid = 0;
  std::string cgroup;
  Request request;
  Grant grant;
  bool partial = false;                    // it may have fewer GPUs than its job asked for
  std::function<std::string()> partition;  // asks the controller
};

struct Admission {
  std::vector<ReservedGpu> gpus;  // in the order that the step sees them
  bool has_driver = true;  // if not, nothing is reserved, and `gpus` have no total and perhaps no bytes
};

// Finds the step its GPUs, and asks the driver only if the job does not hold them yet.
// Throws Busy, or another exception if waiting will not help.
Admission admit(const Applicant& applicant, const Settings& settings, const Ledger& ledger);

}  // namespace rebatch::plugin
