#pragma once

#include "common/job/settings.h"

namespace rebatch {

// A small job of each built-in model. Their data is made up, and written into `folder`.
std::vector<JobSource> write_small_jobs(const fs::path& folder);

}  // namespace rebatch
