#pragma once

#include <CLI/CLI.hpp>

namespace rebatch {

// The flags for a script that `run`, `submit` and `torchrun` share. Each stands for a key of a job file.
class ScriptFlags {
 public:
  void add_to(CLI::App& command, const std::string& group);
  // KEY=VALUE for each that was given.
  std::vector<std::string> overrides() const;

 private:
  std::map<std::string, const CLI::Option*> by_key_;
};

}  // namespace rebatch
