#include "common/environment.h"
#include "common/error.h"
#include "common/job/lease.h"
#include "launcher/cli/commands.h"
#include "launcher/cli/job_request.h"
#include "launcher/cli/slurm_arguments.h"
#include "launcher/run_folder/submission.h"
#include "launcher/slurm/batch_script.h"
#include "launcher/slurm/client.h"
#include "launcher/workload/script_workload.h"
#include "launcher/workload/trainer_workload.h"

namespace rebatch {
namespace {

void refuse_if_busy(const fs::path& folder) {
  const std::string id = submitted_job(folder);
  Lease::require_free(folder);
  if (id.empty() || id == env_text("SLURM_JOB_ID")) return;
  // A job that has started takes the lease only once it has checked its data.
  const Captured queue = ask_slurm({{"squeue", "--noheader", "--me", "--format=%F", "--jobs=" + id,
                                     "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"}});
  if (queue.status == 0 && !queue.output.empty()) {
    throw UserError("Slurm job {} is already queued for {}; `scancel {}` first, or choose another run.dir",
                    id, folder.string(), id);
  }
}

// Of a command only `python FILE.py` can be judged here, and only if nothing may change the folder first.
void check_script_exists(const ScriptOptions& script, const Job& job) {
  const auto& command = script.command;
  const bool moves = !script.setup.empty() || !script.wrapper.empty() ||
                     std::any_of(job.sbatch_options.begin(), job.sbatch_options.end(),
                                 [](const std::string& option) { return option.starts_with("--chdir"); });
  if (moves || command.size() < 2 || !fs::path(command[0]).filename().string().starts_with("python")) return;
  if (command[1].ends_with(".py") && fs::path(command[1]).is_relative() && !fs::exists(command[1])) {
    throw UserError(
        "{} is not in {}, where the job will start; submit from its folder, or give its whole path",
        command[1], fs::current_path().string());
  }
}

Job checked_job(const JobRequest& request, const std::vector<std::string>& typed_options) {
  Settings settings(request.source);
  Job job = Job::read(settings);
  job.sbatch_options.insert(job.sbatch_options.end(), typed_options.begin(), typed_options.end());
  if (const auto script = request.script(settings)) {
    const std::int64_t nodes = job.nodes.value_or(1);
    const std::int64_t world = request.ranks.value_or(nodes * job.ranks_per_node.value_or(1));
    if (request.ranks) job.ranks_per_node = (world + nodes - 1) / nodes;
    const ScriptWorkload workload(job, *script);
    if (job.ranks_per_node || !slurm_decides_ranks(job)) workload.check_world(world);
    check_script_exists(*script, job);
  } else {
    const TrainerWorkload checked(job, request.source, TrainerWorkload::Place::kElsewhere);
  }
  return job;
}

// The output is the job's id, if Slurm made one. With --wait, the status is then the job's.
Captured call_sbatch(const Command& sbatch, const std::string& script, const JobSource& source) {
  Captured answer = capture(sbatch, Errors::kShow, std::nullopt, script);
  answer.output = answer.output.substr(0, answer.output.find_first_of(";\n"));
  if (answer.status != 0 && answer.output.empty())
    throw UserError("sbatch refused the job; change its options, or [resources] or [slurm] in {}",
                    source.name);
  return answer;
}

void submit_job(const JobRequest& request, const std::vector<std::string>& typed_options, bool dry_run) {
  const Job job = checked_job(request, typed_options);
  const Sbatch sbatch = Sbatch::find();
  const std::vector<std::string> options = sbatch_options(job, sbatch.has_plugin());
  // The job runs from a copy, so the file can be edited for the next job while this one waits.
  const fs::path copy = job.dir / "submitted.toml";
  const std::string script = batch_script(options, request.run_command(copy));
  if (dry_run) {
    fmt::print("{}", script);
    std::fflush(stdout);
    if (sbatch.works()) call_sbatch(sbatch_command(options, {"--test-only"}), script, request.source);
    return;
  }
  if (!sbatch.installed)
    throw UserError("sbatch is not on the PATH; load Slurm's module, or train here with `rebatch run`");

  refuse_if_busy(job.dir);
  if (std::error_code error; !fs::create_directories(job.dir, error) && error)
    throw UserError("cannot make {}: {}; choose another run.dir", job.dir.string(), error.message());
  if (!request.command) replace_file(copy, request.source.text);
  replace_file(job.dir / "job.sbatch", script);
  const auto [status, id] =
      call_sbatch(sbatch_command(options, {"--parsable", job.dir / "job.sbatch"}), "", request.source);
  if (id.empty()) return;
  record_submission(job.dir, id);
  fmt::print("Submitted batch job {}\n", id);
  std::fflush(stdout);
  fmt::print(stderr, "rebatch: `rebatch status {}` shows how far it is\n", shell_word(job.dir));
  if (status != 0) throw CLI::RuntimeError(status);
}

}  // namespace

void add_submit_command(CLI::App& app) {
  const auto arguments = std::make_shared<JobRequestArguments>();
  CLI::App* command = app.add_subcommand("submit", "Check a job and its data, and queue it on Slurm");
  arguments->add_to(*command);
  const CLI::Option* dry_run =
      command->add_flag("--dry-run")
          ->description("Print the batch script and ask whether Slurm would take it");
  add_sbatch_arguments(*command);
  command->footer("Example: rebatch submit job.toml --partition gpu --time 24:00:00 --qos=long");
  command->callback([=] {
    const std::vector<std::string> typed_options = sbatch_arguments(*command);
    submit_job(arguments->read(), typed_options, !dry_run->empty());
  });
}

}  // namespace rebatch
