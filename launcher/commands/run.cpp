#include "common/job/arguments.h"
#include "launcher/commands/commands.h"
#include "launcher/run/coordinator.h"
#include "launcher/run/trainer_workload.h"
#include "launcher/slurm/plugin.h"

namespace rebatch {
namespace {

struct RunOptions {
  JobArguments job;
  std::string relative_to;
};

int run_job(const RunOptions& options) {
  if (requeue_if_gpus_are_busy()) return kRequeuedStatus;
  JobSource source = options.job.read();
  if (!options.relative_to.empty()) source.folder = fs::absolute(options.relative_to);
  Settings settings(source);
  const Job job = Job::read(settings);
  settings.reject_unknown(kTrainerTables);

  const auto allocation = Allocation::current();
  TrainerWorkload workload(job, source, TrainerWorkload::Place::kHere);
  return coordinate(job, workload, allocation, choose_layout(job, settings, allocation, workload.gpus()));
}

}  // namespace

void add_run_command(CLI::App& app) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App* command =
      app.add_subcommand("run", "Train here, or on the allocation that this is in; again = resume");
  options->job.add_to(*command);
  command
      ->add_option("--relative-to", options->relative_to,
                   "Where the job file's relative paths start [its folder]")
      ->type_name("DIR");
  command->footer("Example: rebatch run job.toml --set resources.ranks_per_node=4");
  command->callback([options] { throw CLI::RuntimeError(run_job(*options)); });
}

}  // namespace rebatch
