#pragma once

#include <optional>

#include "common/plugin_report.h"
#include "spank_plugin/exports.h"

// What the plugin knows about a task's death that the task's own output cannot tell.
namespace rebatch::plugin {

PluginReport host_oom_report(int task, std::int64_t oom_kills, Bytes host_limit);

struct GpuEvidence {
  PluginReport report;
  bool crowded = false;  // others leave the job less than it reserved
};

// Other jobs are named only where users may see them.
GpuEvidence gpu_evidence(JobId job, const Allotment& allotment, const std::vector<Gpu>& gpus,
                         const std::vector<Reservation>& reservations, bool name_jobs,
                         const fs::path& root = "/");

}  // namespace rebatch::plugin
