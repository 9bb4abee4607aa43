#pragma once

#include <future>

#include "common/job/batch_plan.h"
#include "trainers/engine/model.h"

namespace rebatch {

// Reads the examples at `positions` on background threads. An error comes out of the future.
std::future<std::vector<Example>> load_ahead(Slice positions, std::function<Example(std::int64_t)> load);

}  // namespace rebatch
