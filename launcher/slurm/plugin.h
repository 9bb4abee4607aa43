// The launcher's side of spank_rebatch.so.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "common/plugin_report.h"

namespace rebatch {

// The first report of that kind in srun's output, with its node put before its text.
std::optional<PluginReport> find_plugin_report(const std::string& step_output, PluginReport::Kind kind);

// How long a job stays in the queue after its GPUs had no room: 3 minutes, doubling with each restart up to
// 24. By default Slurm itself holds a requeued job for 2.
std::chrono::seconds busy_gpus_delay();

// If the plugin let this batch job in without its GPUs, puts it back in the queue and returns true.
// `rebatch run` asks first, since without GPUs it would fail or train on the CPU.
bool requeue_if_gpus_are_busy();

}  // namespace rebatch
