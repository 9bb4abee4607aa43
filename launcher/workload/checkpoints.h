// The checkpoints that a script writes for itself.
#pragma once

#include <vector>

#include "common/files.h"

namespace rebatch {

// A file or a folder.
struct ScriptCheckpoint {
  std::string path;
  fs::file_time_type written;
  std::string flaw;            // why it is no state to go on from; empty if it looks like one
  bool is_unfinished = false;  // that flaw is of a save that was cut, or is still under way

  bool is_whole() const { return flaw.empty(); }
  bool operator==(const ScriptCheckpoint& other) const {
    return path == other.path && written == other.written;
  }
};

// The furthest first, and only as many as it takes to have a few whole ones.
std::vector<ScriptCheckpoint> find_checkpoints(const std::string& pattern);

// A file below `folder` that was written after `since` and is named as checkpoints are. The search is
// bounded.
std::optional<fs::path> find_stray_checkpoint(const fs::path& folder, fs::file_time_type since);

}  // namespace rebatch
