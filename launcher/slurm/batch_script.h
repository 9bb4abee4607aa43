#pragma once

#include "common/job/job.h"

namespace rebatch {

// One word for a POSIX shell, whatever it holds.
std::string shell_word(const std::string& text);
std::string shell_line(const std::vector<std::string>& words);

// The script that runs `command` with the job's resources, all asked for by name.
// `has_plugin`: sbatch knows the options of spank_rebatch.so.
std::string batch_script(const Job& job, const std::vector<std::string>& command, bool has_plugin);

}  // namespace rebatch
