#include <fmt/ranges.h>
#include <unistd.h>

#include "common/error.h"
#include "launcher/agent/node.h"
#include "launcher/commands/commands.h"
#include "launcher/commands/job_request.h"
#include "launcher/run/coordinator.h"
#include "launcher/run/trainer_workload.h"
#include "launcher/script/script_workload.h"
#include "launcher/slurm/plugin.h"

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

Layout script_layout(const JobRequest& request, const Job& job, const Settings& settings,
                     const std::optional<Allocation>& allocation) {
  constexpr std::int64_t kDriverSeconds = 30;
  const bool by_gpus = !request.ranks && !job.ranks_per_node && job.device != DeviceChoice::kCpu;
  Layout layout = choose_layout(job, settings, allocation,
                                by_gpus ? agent::survey_visible_gpus({kDriverSeconds}).gpus : 0);
  layout.world = request.ranks.value_or(layout.world);
  layout.nodes.resize(std::min(std::ssize(layout.nodes), layout.world));
  return layout;
}

int run_job(const JobRequest& request) {
  if (requeue_if_gpus_are_busy()) return kRequeuedStatus;
  Settings settings(request.source);
  const Job job = Job::read(settings);
  const auto allocation = Allocation::current();
  if (const auto script = request.script(settings)) {
    ScriptWorkload workload(job, *script);
    if (!script->setup.empty()) start_again_after(script->setup, request);
    const Layout layout = script_layout(request, job, settings, allocation);
    workload.check_world(layout.world);
    return coordinate(job, workload, allocation, layout);
  }
  TrainerWorkload workload(job, request.source, TrainerWorkload::Place::kHere);
  return coordinate(job, workload, allocation, choose_layout(job, settings, allocation, workload.gpus()));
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
      "Other placeholders: {world_batch}, {eval_batch}, {workers} and {nodes}");
  command->callback([arguments] { throw CLI::RuntimeError(run_job(arguments->read())); });
}

}  // namespace rebatch
