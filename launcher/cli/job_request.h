#pragma once

#include "common/job/arguments.h"
#include "launcher/cli/script_flags.h"
#include "launcher/workload/script_options.h"

namespace rebatch {

// What `run` and `submit` were asked for, in a job file or in flags and a command.
struct JobRequest {
  JobSource source;
  std::optional<std::vector<std::string>> command;  // after --
  std::optional<std::int64_t> ranks;
  std::string invocation;  // as the user typed it

  // Reads what Job::read() has left, and refuses unknown keys. Nothing if the job is the built-in trainer's.
  std::optional<ScriptOptions> script(Settings& settings) const;
  // The `rebatch run` that makes the same request from any folder. `file` stands in for the job file.
  std::vector<std::string> run_command(const fs::path& file, const std::vector<std::string>& more = {}) const;
};

class JobRequestArguments {
 public:
  void add_to(CLI::App& command);
  JobRequest read() const;

 private:
  JobArguments job_;
  std::vector<std::string> command_;
  ScriptFlags flags_;
  std::optional<std::string> warning_signal_;
  std::optional<std::int64_t> ranks_;
  std::string relative_to_;
  std::string invocation_;
};

}  // namespace rebatch
