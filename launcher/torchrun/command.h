#pragma once

#include <span>

namespace CLI {
class App;
}

namespace rebatch {

// It reads `arguments`, the whole command line, by the rules of torchrun's own parser.
void add_torchrun_command(CLI::App& app, std::span<char*> arguments);

}  // namespace rebatch
