#include "launcher/commands/commands.h"

#include "common/environment.h"
#include "common/error.h"
#include "launcher/agent/agent.h"
#include "launcher/report/status.h"

namespace rebatch {

void add_status_command(CLI::App& app) {
  struct Options {
    std::string folder;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("status", "Show how far a run is, and what became of each attempt");
  command->add_option("DIR", options->folder, "The run folder")->required();
  command->add_flag("--json", options->json, "For programs");
  command->footer("Example: rebatch status runs/dns64");
  command->callback([options] {
    const Json status = status_of(options->folder);
    fmt::print("{}", options->json ? json_line(status) : format_status(status));
  });
}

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
