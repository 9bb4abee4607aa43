#pragma once

#include "common/job/job.h"
#include "launcher/run_folder/history.h"
#include "launcher/system/process.h"

namespace rebatch {

// The user's commands for a run that shrinks or ends. They run beside it, for a limited time, and nothing
// that they do or fail to do reaches it.
class Hooks {
 public:
  explicit Hooks(const Job& job) : job_(job) {}

  // Starts run.on_shrink if the micro-batch or the world is smaller than at the last call.
  void notice_size(const History& history);
  void notice_end(const History& history, int status);

  // Waits for those that still run. Returns a line for each that failed.
  std::vector<std::string> finish();

 private:
  using Facts = std::map<std::string, std::string>;

  void start(const char* event, const std::string& command, const History& history, Facts facts);

  const Job& job_;
  std::int64_t micro_batch_ = 0;
  std::int64_t world_size_ = 0;
  // The shell around each command holds the writing end until it is done.
  Pipe failures_;
};

}  // namespace rebatch
