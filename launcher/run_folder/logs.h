#pragma once

#include <fmt/format.h>

#include "common/files.h"

namespace rebatch {

inline fs::path rank_log(const fs::path& folder, std::int64_t attempt, std::int64_t rank) {
  return folder / fmt::format("logs/attempt-{}/rank-{}.log", attempt, rank);
}

}  // namespace rebatch
