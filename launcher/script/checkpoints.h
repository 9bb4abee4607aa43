// The checkpoints that a script writes for itself.
#pragma once

#include <vector>

#include "common/files.h"

namespace rebatch {

// A file or a folder.
struct ScriptCheckpoint {
  std::string path;
  fs::file_time_type written;
  std::string flaw;  // why it is visibly unfinished; empty if it looks whole

  bool operator==(const ScriptCheckpoint&) const = default;
};

// Newest first, and no further than the first `whole` that look whole.
std::vector<ScriptCheckpoint> find_checkpoints(const std::string& pattern, int whole);

// A file below `folder` that was written after `since` and is named as checkpoints are. The search is
// bounded.
std::optional<fs::path> find_stray_checkpoint(const fs::path& folder, fs::file_time_type since);

}  // namespace rebatch
