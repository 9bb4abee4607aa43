#pragma once

#include <optional>
#include <string>

#include "common/cgroup.h"
#include "common/reservations.h"

namespace rebatch::plugin {

// Where Slurm keeps a job's processes.
struct JobCgroup {
  // Ends the job's own level in the cgroup path of each of its processes: "/job_12".
  std::string mark;
  // On cgroup v2, ConstrainDevices hides other jobs' GPUs from slurmstepd too, and the driver renumbers the
  // rest. This is Slurm's own cgroup beside the job's, from which all can be seen. Empty on v1.
  fs::path outside;

  // `stepd` is slurmstepd's own cgroup.
  static JobCgroup of(JobId job, const std::optional<MemoryCgroup>& stepd);

  // Whether the driver can put a limit on this cgroup, and would bind no other job with it.
  bool can_take_driver_limit(const std::optional<MemoryCgroup>& task) const;
};

}  // namespace rebatch::plugin
