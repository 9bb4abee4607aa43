#pragma once

#include <span>
#include <string>

#include "spank_plugin/request.h"

namespace rebatch::plugin {

// Runs as the user in sbatch, salloc or srun, once all options are read: asks Slurm for the GPUs, or ends the
// command with the reason why not.
void prepare_submission(const Options& options, std::span<const std::string> settings);

}  // namespace rebatch::plugin
