#pragma once

#include "launcher/workload/workload.h"

namespace rebatch {

inline constexpr int kFailedStatus = 1;
// The run goes on in a later allocation.
inline constexpr int kRequeuedStatus = 75;

// Runs attempts until the run is finished or cannot go on here. Returns the exit status: 0 only if it is
// finished, and 128 + N after signal N.
int coordinate(const Job& job, Workload& workload, const std::optional<Allocation>& allocation,
               Layout layout);

}  // namespace rebatch
