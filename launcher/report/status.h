#pragma once

#include "launcher/job/history.h"

namespace rebatch {

// The file in which `submit` leaves the Slurm job's id.
inline fs::path submission_file(const fs::path& folder) { return folder / "slurm-job"; }

// Throws UserError if `folder` is no run folder.
Json status_of(const fs::path& folder);
std::string format_status(const Json& status);

}  // namespace rebatch
