#pragma once

#include "common/job/job.h"

namespace rebatch {

// One word for a POSIX shell, whatever it holds.
std::string shell_word(const std::string& text);
std::string shell_line(const std::vector<std::string>& words);

// Whether the user's own options for GPUs leave open how many ranks a node will have.
bool slurm_decides_ranks(const Job& job);

// The job's resources, all asked for by name, and then the user's own options.
// `has_plugin`: sbatch knows the options of spank_rebatch.so.
std::vector<std::string> sbatch_options(const Job& job, bool has_plugin);

std::string batch_script(const std::vector<std::string>& options, const std::vector<std::string>& command);

}  // namespace rebatch
