#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

#include "common/files.h"

namespace rebatch::agent {

// Tells whether a worker is in the middle of writing a checkpoint, in whatever format, by the files that the
// kernel lists as open.
class SaveWatch {
 public:
  explicit SaveWatch(std::string pattern) : pattern_(std::move(pattern)) {}

  bool knows_checkpoints() const { return !pattern_.empty(); }
  // A file that one of them has open for writing, and that matches the pattern or lies in a folder that does.
  // It stops counting once it has not changed for a while.
  std::optional<fs::path> file_under_way(const std::vector<pid_t>& processes);

 private:
  std::string pattern_;
  std::string last_seen_;  // the files' names, sizes and times
  std::chrono::steady_clock::time_point last_change_;
};

}  // namespace rebatch::agent
