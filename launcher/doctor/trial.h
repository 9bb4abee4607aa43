// `doctor --job`: the doctor on compute nodes, started as a real run would be.
#pragma once

#include "launcher/doctor/findings.h"
#include "launcher/slurm/allocation.h"

namespace rebatch::doctor {

// Queues a job of two nodes that runs examine(), and waits for its findings.
Findings submit_trial(const ClusterFacts& cluster, const std::vector<std::string>& typed_options, bool cpu);

// The findings of the allocation's first two nodes and their GPUs, and whether ranks start there and reach
// this process.
Findings examine(const Allocation& allocation);

}  // namespace rebatch::doctor
