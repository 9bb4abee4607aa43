#pragma once

#include <CLI/CLI.hpp>

#include "common/job/settings.h"

namespace rebatch {

// `JOB.toml [--set KEY=VALUE]...` on a command line.
struct JobArguments {
  std::string file;
  std::vector<std::string> overrides;

  void add_to(CLI::App& command) {
    command.add_option("JOB", file, "The job file");
    command.add_option("--set", overrides, "Override a key of the job file")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  JobSource read() const {
    if (file.empty()) throw CLI::RequiredError("JOB");
    return JobSource::read(file, overrides);
  }
};

}  // namespace rebatch
