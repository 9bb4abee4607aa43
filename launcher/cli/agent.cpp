#include "launcher/agent/agent.h"

#include "common/environment.h"
#include "common/error.h"
#include "launcher/cli/commands.h"

namespace rebatch {

void add_agent_command(CLI::App& app) {
  struct Options {
    std::string host;
    std::string port;
    std::int64_t rank = 0;
    std::string rank_variable;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("agent", "Supervise one rank for `run`")->group("");
  command->add_option("HOST", options->host)->required();
  command->add_option("PORT", options->port)->required();
  command->add_option("--rank", options->rank);
  command->add_option("--rank-from", options->rank_variable);
  command->callback([options] {
    const auto rank =
        options->rank_variable.empty() ? options->rank : env_integer(options->rank_variable.c_str());
    if (!rank) throw UserError("{} is not set; is this Open MPI's mpirun?", options->rank_variable);
    agent::serve(options->host, options->port, *rank);
  });
}

}  // namespace rebatch
