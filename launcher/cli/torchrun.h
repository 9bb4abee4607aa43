#pragma once

#include <span>

#include "common/manual/manual.h"
#include "launcher/torchrun/options.h"

namespace CLI {
class App;
}

namespace rebatch {

// The words after "torchrun". Throws UserError, or CLI::RuntimeError once it has printed help or an error.
torchrun::Options parse_torchrun(const std::vector<std::string>& words);

// It reads `arguments`, the whole command line, by the rules of torchrun's own parser.
void add_torchrun_command(CLI::App& app, std::span<char*> arguments);

// Puts its flags, which the program's own parser never sees, in the program's page.
void describe_torchrun(manual::Page& program);

}  // namespace rebatch
