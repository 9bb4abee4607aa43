#include "spank_plugin/client.h"

#include <cstdlib>

#include "spank_plugin/slurm.h"

namespace rebatch::plugin {

void prepare_submission(const Options& options, std::span<const std::string> settings) {
  if (!options.any()) return;
  try {
    // Without the command's options nothing can be added, and the node names what is missing.
    const auto command = CommandOptions::find();
    const Submission submission = plan_submission(
        Request::parse(options), command ? command->given() : SlurmOptions{}, Settings::parse(settings));
    if (command) {
      for (const auto& [name, value] : submission.added) command->set(name, value);
    }
    submission.partial_step ? setenv(kPartialStepVariable, "1", 1) : unsetenv(kPartialStepVariable);
  } catch (const std::exception& error) {
    log_error(error.what());
    std::_Exit(EXIT_FAILURE);  // Slurm ignores the return value of an optional plugin
  }
}

}  // namespace rebatch::plugin
