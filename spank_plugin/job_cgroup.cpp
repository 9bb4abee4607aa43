#include "spank_plugin/job_cgroup.h"

#include <fmt/format.h>

namespace rebatch::plugin {

JobCgroup JobCgroup::of(JobId job, const std::optional<MemoryCgroup>& stepd) {
  const std::string path = stepd && stepd->is_v2() ? stepd->folder().string() : "";
  const auto step = path.rfind("/step_");
  if (step == std::string::npos) return {fmt::format("/job_{}", job)};
  const fs::path folder = path.substr(0, step);  // from Slurm 26.05 its name is not the job's id
  return {fmt::format("/{}", folder.filename().string()), folder.parent_path() / "system"};
}

bool JobCgroup::can_take_driver_limit(const std::optional<MemoryCgroup>& task) const {
  return task && task->is_v2() && task->folder().string().find(mark + '/') != std::string::npos;
}

}  // namespace rebatch::plugin
