#pragma once

#include "common/job/job.h"
#include "launcher/workload/placeholders.h"

namespace rebatch {

// How to run a user's own program. Its batch sizes and resources are in Job.
struct ScriptOptions {
  std::vector<std::string> command;  // with placeholders
  std::vector<std::string> wrapper;  // goes in front of each worker's command
  std::vector<std::string> setup;    // lines of Bash

  std::optional<std::string> template_file;  // as the command names it
  std::string template_text;
  bool accumulates_itself = false;

  std::optional<std::string> checkpoints;  // a glob
  std::optional<std::string> resume_flag;
  std::optional<std::string> resume_words;
  bool resumes_itself = false;
  double restart_window = 600;  // seconds of work that a restart from nothing may cost

  std::int64_t workers = 4;  // the first value of {workers}
  int warning_signal = 0;    // on which the script saves; 0 if there is none

  // As torchrun does: any failure is restarted at once, Job::max_restarts times in all.
  bool restarts_any_failure = false;

  std::string invocation;  // the launcher's own command line, to show to the user

  // In the command or the template.
  bool has(std::string_view placeholder) const;
  bool takes_micro_batch() const { return has(kMicroBatch) || has(kWorldBatch); }
  bool takes_accumulation() const { return has(kAccumulate) || has(kWorldAccumulate); }
  // Whether the word is the template's path, alone or after an =.
  bool names_template(const std::string& word) const;

  // What {resume} becomes once there is a checkpoint. They may have {checkpoint} in them.
  Words words_for_resume() const;
  // Whether the launcher tells the script that it is to resume, and whether also from where.
  bool is_told_to_resume() const { return resume_flag || resume_words || has(kCheckpoint); }
  bool is_told_the_path() const {
    return has(kCheckpoint) || has_placeholder(words_for_resume(), kCheckpoint);
  }
  bool can_resume() const { return is_told_to_resume() || resumes_itself; }

  // The [script] table.
  static ScriptOptions read(Settings& settings);
  // Throws UserError if the command, these options and the job's batch sizes contradict each other.
  void check(const Job& job) const;
};

}  // namespace rebatch
