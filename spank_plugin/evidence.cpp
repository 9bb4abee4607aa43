#include "spank_plugin/evidence.h"

#include <fmt/format.h>

#include "spank_plugin/text.h"

namespace rebatch::plugin {

PluginReport host_oom_report(int task, std::int64_t oom_kills, Bytes host_limit) {
  const std::string limit = host_limit > 0 ? fmt::format(" (the limit is {})", format_size(host_limit)) : "";
  return {.kind = PluginReport::Kind::kHostOom,
          .text = fmt::format("task {} ran out of host memory{}, and the kernel killed {} process{}", task,
                              limit, oom_kills, oom_kills == 1 ? "" : "es"),
          .oom_kills = oom_kills,
          .limit = host_limit};
}

GpuEvidence gpu_evidence(JobId job, const Allotment& allotment, const std::vector<Gpu>& gpus,
                         const std::vector<Reservation>& reservations, bool name_jobs, const fs::path& root) {
  const Bytes limit = allotment.gpu_limit();
  bool crowded = false;
  std::vector<std::string> holdings;
  for (const Gpu& gpu : gpus) {
    if (!contains(allotment.uuids(), gpu.uuid)) continue;
    GpuUse use = attribute_use(gpu, reservations, root);
    crowded = crowded || gpu.free + use.by_job[job] < limit;
    for (const auto& other : reservations) {
      if (other.job == job || use.by_job[other.job] == 0) continue;
      holdings.push_back(fmt::format(
          "{} held {} of {} (it reserved {})", name_jobs ? fmt::format("job {}", other.job) : "another job",
          format_size(use.by_job[other.job]), gpu.uuid, format_size(other.find(gpu.uuid)->bytes)));
    }
    if (use.foreign > 0) {
      holdings.push_back(
          fmt::format("processes with no reservation held {} of {}", format_size(use.foreign), gpu.uuid));
    }
  }
  if (holdings.empty()) holdings.emplace_back("nothing else held its GPUs");
  const std::string text = fmt::format("the job reserved {} per GPU{}: {}", format_size(limit),
                                       crowded ? ", but others left it less" : "", fmt::join(holdings, "; "));
  return {{.kind = PluginReport::Kind::kGpuUse, .text = text, .limit = limit}, crowded};
}

}  // namespace rebatch::plugin
