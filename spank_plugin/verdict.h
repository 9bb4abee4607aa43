#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "common/plugin_report.h"
#include "spank_plugin/exports.h"
#include "spank_plugin/slurm.h"

namespace rebatch::plugin {

// What root decided about a step. The tasks inherit it when they are forked.
struct Verdict {
  StepInfo step;
  Settings settings;
  bool for_launcher = false;
  std::optional<PluginReport> refusal;
  Allotment allotment;
  // In shared memory: it is known only after the tasks are forked, though before they run.
  std::shared_ptr<std::atomic<bool>> driver_enforces;

  // Prints a report for the launcher, or else a line for people that ends with the advice.
  void tell(PluginReport report, std::string_view advice = "") const;
};

}  // namespace rebatch::plugin
