#pragma once

#include <optional>
#include <span>
#include <vector>

#include "spank_plugin/job_cgroup.h"
#include "spank_plugin/ledger.h"
#include "spank_plugin/verdict.h"

namespace rebatch::plugin {

// The plugin's life in one slurmstepd, as root. It takes nothing from the job but the two options and a few
// variables, and never a path. A job that does not use the plugin costs one lock and a look at the ledger.
class Step {
 public:
  // Whatever goes wrong becomes the step's refusal.
  Step(spank_t spank, Options options, std::span<const std::string> settings);

  // Null if the tasks are to be left untouched.
  const Verdict* verdict() const { return active_ ? &verdict_ : nullptr; }

  // Only for a step with a verdict.
  void task_forked(const TaskInfo& task);
  void task_ended(const TaskInfo& task);

  void finish();

 private:
  void open_ledger();
  void decide(spank_t spank, const Options& options);
  void refuse(const std::exception& error);
  void log(std::string_view text) const;
  void sweep() const;
  void set_driver_limits() const;
  void tell_gpu_use() const;

  Verdict verdict_;
  bool active_ = false;
  std::optional<Ledger> ledger_;
  Fd alive_;
  JobCgroup job_cgroup_;
  std::vector<std::optional<MemoryCgroup>> task_cgroups_;
  bool told_host_oom_ = false;
  bool told_gpu_use_ = false;
};

// In slurmd, as it starts: finds a mistake in the settings before a job does, and passes on PrivateData.
void prepare_node(std::span<const std::string> settings);

}  // namespace rebatch::plugin
