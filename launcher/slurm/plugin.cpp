#include "launcher/slurm/plugin.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <sstream>

#include "common/environment.h"
#include "launcher/slurm/requeue.h"
#include "launcher/system/console.h"

namespace rebatch {

std::optional<PluginReport> find_plugin_report(const std::string& step_output, PluginReport::Kind kind) {
  std::istringstream lines(step_output);
  for (std::string line; std::getline(lines, line);) {
    auto report = parse_plugin_report(line);
    if (!report || report->kind != kind) continue;
    report->text = fmt::format("{}: {}", report->node, report->text);
    return report;
  }
  return std::nullopt;
}

std::chrono::seconds busy_gpus_delay() {
  return std::chrono::minutes(
      3 << std::clamp<std::int64_t>(env_integer("SLURM_RESTART_COUNT").value_or(0), 0, 3));
}

bool requeue_if_gpus_are_busy() {
  const auto allocation = Allocation::current();
  if (!allocation || !env_text(kGpusBusyVariable)) return false;
  const auto delay = busy_gpus_delay();
  Console().say(fmt::format("the GPUs have no room; going back to the queue for {}",
                            format_duration(static_cast<double>(delay.count()))));
  std::signal(SIGTERM, SIG_IGN);  // it comes with the requeue, before the delay is set
  requeue(*allocation, delay);
  return true;
}

}  // namespace rebatch
