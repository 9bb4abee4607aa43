// Carrying a run on in a later allocation.
#pragma once

#include "launcher/slurm/allocation.h"

namespace rebatch {

// Puts the job back in the queue, to start after `delay` at the earliest, or submits its script again where
// the site forbids that. Slurm may end this process at any moment afterwards. Returns the id of the job that
// goes on, and throws UserError if there can be none.
std::string requeue(const Allocation& allocation, std::chrono::seconds delay = {});

// sbatch's options for a job like this one.
std::vector<std::string> successor_options(JobFields job);

// Slurm empties the output file of a requeued job, unless it was submitted with --open-mode=append.
// The first call keeps a copy in `folder`; the second, in the next allocation, puts it back in front.
void keep_job_output(const Allocation& allocation, const fs::path& folder);
void restore_job_output(const Allocation& allocation, const fs::path& folder);

}  // namespace rebatch
