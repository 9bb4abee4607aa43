#include "launcher/cli/slurm_arguments.h"

#include "common/error.h"

namespace rebatch {
namespace {

constexpr const char* kSbatchGroup = "For sbatch, which also gets any other --OPTION=VALUE";

}  // namespace

void add_sbatch_arguments(CLI::App& command) {
  command.allow_extras();
  for (const auto& [names, type, help] : {std::tuple{"-p,--partition", "NAME", "The partition"},
                                          {"-A,--account", "NAME", "The account to charge"},
                                          {"-t,--time", "[D-]HH:MM:SS", "The time limit of an allocation"}}) {
    command.add_option(names)->description(help)->type_name(type)->group(kSbatchGroup);
  }
}

std::vector<std::string> sbatch_arguments(const CLI::App& command) {
  std::vector<std::string> options;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() == kSbatchGroup && !option->empty())
      options.push_back(fmt::format("{}={}", option->get_name(), option->results().back()));
  }
  for (const std::string& word : command.remaining()) {
    if (!word.starts_with("--"))
      throw UserError("{} is not understood; write sbatch's options long and as one word: --qos=long", word);
    if (word != "--") options.push_back(word);
  }
  return options;
}

}  // namespace rebatch
