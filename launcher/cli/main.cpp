#include "common/command_line.h"
#include "launcher/cli/commands.h"
#include "launcher/cli/torchrun.h"
#include "launcher/workload/trainer_workload.h"

int main(int argc, char** argv) try {
  CLI::App app("Keeps a training job going through out-of-memory kills, with the same global batch.",
               "rebatch");
  app.footer("Example: rebatch init demucs && rebatch submit demucs.toml");
  rebatch::add_init_command(app);
  rebatch::add_run_command(app);
  rebatch::add_submit_command(app);
  rebatch::add_torchrun_command(app, {argv, argv + argc});
  rebatch::add_status_command(app);
  rebatch::add_logs_command(app);
  rebatch::add_report_command(app);
  rebatch::add_explain_command(app);
  rebatch::add_doctor_command(app);
  rebatch::add_gpus_command(app);
  rebatch::add_agent_command(app);
  return rebatch::run_command_line(app, argc, argv, rebatch::describe_torchrun);
} catch (const rebatch::AlreadyReported& failure) {
  return failure.status;
} catch (const std::exception& error) {
  std::cerr << "rebatch: " << error.what() << '\n';
  return 1;
}
