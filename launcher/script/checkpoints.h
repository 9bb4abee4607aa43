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

// Newest first.
std::vector<ScriptCheckpoint> find_checkpoints(const std::string& pattern);

}  // namespace rebatch
