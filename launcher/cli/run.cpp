#include <fmt/ranges.h>
#include <unistd.h>

#include "common/environment.h"
#include "common/error.h"
#include "launcher/agent/node.h"
#include "launcher/cli/commands.h"
#include "launcher/cli/job_request.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/slurm/plugin.h"
#include "launcher/workload/script_workload.h"
#include "launcher/workload/trainer_workload.h"

namespace rebatch {
namespace {

// Becomes a shell that runs the lines and then the same request, just as a batch script would.
[[noreturn]] void start_again_after(const std::vector<std::string>& setup, const JobRequest& request) {
  std::vector<std::string> words{
      "bash", "-c",
      fmt::format("trap 'echo \"rebatch: script.setup failed at: $BASH_COMMAND\" >&2; exit 2' ERR\n"
                  "rebatch_command=(\"$@\")\nset --\n{}\nexec \"${{rebatch_command[@]}}\"",
                  fmt::join(setup, "\n")),
      "script.setup"};
  for (std::string& word :
       request.run_command(fs::absolute(request.source.name),
                           {"--set", "script.setup=[]", "--typed-as", request.invocation})) {
    words.push_back(std::move(word));
  }
  std::vector<char*> argv(words.size() + 1);
  std::transform(words.begin(), words.end(), argv.begin(), [](std::string& word) { return word.data(); });
  execvp(argv[0], argv.data());
  throw_errno("cannot run bash for script.setup");
}

RankRequest script_ranks(const JobRequest& request, const Job& job) {
  constexpr std::int64_t kDriverSeconds = 30;
  return {.world = request.ranks,
          .on_gpus = job.device != DeviceChoice::kCpu,
          .may_share_gpus = true,
          .count_gpus = [] { return agent::survey_visible_gpus({kDriverSeconds}).gpus; }};
}

// The shell that salloc starts is on a login node, which cannot tell what GPUs the job's nodes have.
Command where_the_gpus_are(const Job& job, const std::optional<Allocation>& allocation) {
  if (!allocation || env_text("SLURMD_NODENAME") || job.device == DeviceChoice::kCpu) return {};
  for (const std::string& node : allocation->nodes()) {
    if (allocation->gpus().on(node).count == 0) continue;
    Command srun = allocation->srun_on(node);
    srun.argv.insert(srun.argv.end(), {"--mpi=none", "--input=0"});
    return srun;
  }
  return {};
}

int run_trainer(const JobRequest& request, const Job& job, const Settings& settings,
                const std::optional<Allocation>& allocation) {
  TrainerWorkload workload(job, request.source, TrainerWorkload::Place::kHere,
                           where_the_gpus_are(job, allocation));
  const std::int64_t usable = workload.gpus();
  const bool shares = env_text("REBATCH_SHARE_GPUS").has_value();
  const Layout layout =
      choose_layout(job, settings, allocation,
                    {.on_gpus = usable > 0, .may_share_gpus = shares, .count_gpus = [&] { return usable; }});
  const auto here = std::find(layout.nodes.begin(), layout.nodes.end(), env_text("SLURMD_NODENAME"));
  if (here != layout.nodes.end() && usable > 0 && !shares) {
    if (const std::int64_t ranks = layout.ranks[here - layout.nodes.begin()]; ranks > usable) {
      throw UserError(
          "Slurm granted {} GPUs for ranks on {}, and only {} can be used; tell your administrator, or lower "
          "resources.ranks_per_node",
          ranks, *here, usable);
    }
  }
  return coordinate(job, workload, allocation, layout);
}

int run_job(const JobRequest& request) {
  if (requeue_if_gpus_are_busy()) return kRequeuedStatus;
  Settings settings(request.source);
  const Job job = Job::read(settings);
  const auto allocation = Allocation::current();
  if (const auto script = request.script(settings)) {
    ScriptWorkload workload(job, *script);
    if (!script->setup.empty()) start_again_after(script->setup, request);
    const Layout layout = choose_layout(job, settings, allocation, script_ranks(request, job));
    workload.check_world(layout.world());
    return coordinate(job, workload, allocation, layout);
  }
  return run_trainer(request, job, settings, allocation);
}

}  // namespace

void add_run_command(CLI::App& app) {
  const auto arguments = std::make_shared<JobRequestArguments>();
  CLI::App* command =
      app.add_subcommand("run", "Train here, or on the allocation that this is in; again = resume");
  arguments->add_to(*command);
  command->footer(
      "Examples:\n"
      "  rebatch run job.toml --set resources.ranks_per_node=4\n"
      "  rebatch run --dir runs/a --ranks 8 --global-batch 128 --checkpoints 'out/*.pt' "
      "--resume-flag=--resume \\\n"
      "    -- python train.py --batch {micro_batch} --accum {accumulate} {resume}\n"
      "Other placeholders: {global_batch}, {world_batch}, {world_accumulate}, {eval_batch}, {workers}, "
      "{nodes},\n"
      "  {world_size}, {rank}, {local_rank}, {attempt} and {checkpoint}");
  command->callback([arguments] { throw CLI::RuntimeError(run_job(arguments->read())); });
}

}  // namespace rebatch
