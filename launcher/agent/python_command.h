#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rebatch::warm {

struct PythonCommand {
  std::vector<std::string> head;  // the interpreter, its options, and the script, module or code
  std::vector<std::string> arguments;
};

// Nothing if this is not Python, or has an option that rules a warm start out.
std::optional<PythonCommand> parse_python_command(const std::vector<std::string>& argv);

}  // namespace rebatch::warm
