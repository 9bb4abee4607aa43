#pragma once

#include <CLI/CLI.hpp>

namespace rebatch {

// Lets `command` take sbatch's options.
void add_sbatch_arguments(CLI::App& command);

// Those that it was given, each as one long option. Throws UserError if a word is none.
std::vector<std::string> sbatch_arguments(const CLI::App& command);

}  // namespace rebatch
