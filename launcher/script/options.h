#pragma once

#include "common/job/job.h"

namespace rebatch {

// How to run a user's own program. Its batch sizes and resources are in Job.
struct ScriptOptions {
  std::vector<std::string> command;  // with placeholders
  std::vector<std::string> wrapper;  // goes in front of each worker's command
  std::vector<std::string> setup;    // lines of Bash

  std::optional<std::string> checkpoints;  // a glob
  std::optional<std::string> resume_flag;
  bool resumes_itself = false;
  double restart_window = 600;  // seconds of work that a restart from nothing may cost

  std::int64_t workers = 4;  // the first value of {workers}
  int warning_signal = 0;    // on which the script saves; 0 if there is none

  // As torchrun does: any failure is restarted at once, Job::max_restarts times in all.
  bool restarts_any_failure = false;

  std::string invocation;  // the launcher's own command line, to show to the user

  bool can_resume() const { return resume_flag || resumes_itself; }

  // The [script] table.
  static ScriptOptions read(Settings& settings);
  // Throws UserError if the command, these options and the job's batch sizes contradict each other.
  void check(const Job& job) const;
};

}  // namespace rebatch
