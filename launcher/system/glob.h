#pragma once

#include <string>
#include <vector>

#include "common/files.h"

namespace rebatch {

// As a shell expands the pattern, with braces and ~, but in no order.
std::vector<std::string> paths_matching(const std::string& pattern);

// A pattern for checkpoints, or a checkpoint's folder, may take in such files too.
bool is_named_like_a_log(const fs::path& file);

}  // namespace rebatch
