#pragma once

#include "launcher/doctor/findings.h"
#include "launcher/slurm/allocation.h"

namespace rebatch::doctor {

// If the job has GPUs and rebatch-train is installed: whether the models' gradients on each node are the
// CPU's, and how fast NCCL sums between two GPUs.
void examine_gpus(const Allocation& allocation, const std::vector<std::string>& nodes, Findings& findings);

}  // namespace rebatch::doctor
