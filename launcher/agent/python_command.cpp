#include "launcher/agent/python_command.h"

#include <string_view>

namespace rebatch::warm {
namespace {

bool names_python(std::string_view program) {
  constexpr std::string_view kName = "python";
  program.remove_prefix(program.rfind('/') + 1);
  return program.starts_with(kName) && program.find_first_not_of("0123456789.", kName.size()) == program.npos;
}

}  // namespace

std::optional<PythonCommand> parse_python_command(const std::vector<std::string>& argv) {
  if (argv.empty() || !names_python(argv[0])) return std::nullopt;
  std::size_t target = 1;
  while (target < argv.size() && argv[target].starts_with('-')) {
    const std::string_view word = argv[target++];
    const std::string_view rest = word.substr(std::min(word.find_first_not_of("bBOPqsu", 1), word.size()));
    if (rest == "m" || rest == "c") break;
    if (rest.starts_with('W') || rest.starts_with('X')) {
      target += rest.size() == 1 ? 1 : 0;
    } else if (!rest.empty() || word == "-") {
      return std::nullopt;
    }
  }
  if (target >= argv.size()) return std::nullopt;
  const auto split = argv.begin() + static_cast<std::ptrdiff_t>(target) + 1;
  return PythonCommand{{argv.begin(), split}, {split, argv.end()}};
}

}  // namespace rebatch::warm
