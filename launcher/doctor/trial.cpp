#include "launcher/doctor/trial.h"

#include <fmt/ranges.h>

#include <csignal>

#include "common/clock.h"
#include "common/environment.h"
#include "common/error.h"
#include "common/json_record.h"
#include "common/words.h"
#include "launcher/doctor/gpu_trial.h"
#include "launcher/slurm/batch_script.h"
#include "launcher/step/step.h"

namespace rebatch::doctor {
namespace {

// A site's prolog and srun itself may print around them.
std::optional<Findings> findings_in(const std::string& output) {
  for (const std::string& line : split(output, '\n')) {
    if (auto findings = line.starts_with("[{") ? parse_record<Findings>(line) : std::nullopt) return findings;
  }
  return std::nullopt;
}

void examine_node(const Allocation& allocation, const std::string& node, Findings& findings) {
  Command srun = allocation.srun_on(node);
  // srun's own words, such as those about an exit status, would land in the middle of the long line.
  srun.argv.insert(srun.argv.end(),
                   {"--mpi=none", "sh", "-c", R"("$0" doctor --json 2>&1; :)", own_program()});
  const std::string output = capture(srun, Errors::kShow, std::chrono::minutes(4)).output;
  if (const auto found = findings_in(output)) {
    findings.insert(findings.end(), found->begin(), found->end());
    return;
  }
  findings.push_back(
      {Level::kProblem, "job", fmt::format("rebatch does not start here: {}", trimmed(output)),
       fmt::format("Install it in a folder that all nodes share; it is {} now.", own_program().string()),
       node});
}

// Starts agents as `run` does, and returns what went wrong.
std::optional<std::string> try_step(const Allocation& allocation, const Layout& layout, bool needs_mpi) try {
  constexpr double kSecondsToCallIn = 60;
  Hub hub(true);
  Step step(hub, layout, allocation, needs_mpi);
  step.mute(true);
  const auto start = std::chrono::steady_clock::now();
  while (!step.has_all_agents() && !step.poll() && seconds_since(start) < kSecondsToCallIn) {
    const Event event = hub.next(std::chrono::milliseconds(100));
    if (const auto* output = std::get_if<StepOutput>(&event)) step.take_output(output->bytes);
    if (const auto* signal = std::get_if<Signal>(&event); signal != nullptr && signal->number != SIGCHLD)
      break;
    const auto* from = std::get_if<FromAgent>(&event);
    if (const auto hello = from != nullptr ? decode<agent::Hello>(from->message) : std::nullopt)
      step.add_agent(*hello);
  }
  step.end();
  if (step.has_all_agents()) return std::nullopt;
  const std::string said = trimmed(step.take_evidence());
  return said.empty() ? "no answer came" : said;
} catch (const UserError& error) {
  return error.what();
}

void examine_steps(const Allocation& allocation, const std::vector<std::string>& nodes, const Topic& topic) {
  const Layout layout{nodes, std::ssize(nodes)};
  const std::string ranks = fmt::format("ranks on {}", fmt::join(nodes, " and "));
  if (const auto failure = try_step(allocation, layout, false)) {
    return topic.problem(
        fmt::format("{} do not reach {}: {}", ranks, host_name(), *failure),
        "The nodes must resolve each other's names, and accept TCP from each other on any port.");
  }
  topic.ok(fmt::format("{} start, and reach {}", ranks, host_name()));
  const char* starter = allocation.has_pmix() ? "srun --mpi=pmix" : "mpirun";
  if (const auto failure = try_step(allocation, layout, true)) {
    return topic.warning(
        fmt::format("{} do not start through {}: {}", ranks, starter, *failure),
        "Tell your administrator. Only rebatch-train with several ranks on CPUs needs this.");
  }
  topic.ok(fmt::format("they also start through {}", starter));
}

}  // namespace

Findings examine(const Allocation& allocation) {
  std::vector<std::string> nodes = allocation.nodes();
  nodes.resize(std::min<std::size_t>(nodes.size(), 2));
  Findings findings;
  for (const std::string& node : nodes) examine_node(allocation, node, findings);
  examine_gpus(allocation, nodes, findings);
  examine_steps(allocation, nodes, {findings, "job"});
  for (Finding& finding : findings) {
    if (finding.host.empty()) finding.host = "job " + allocation.id();
  }
  return findings;
}

Findings submit_trial(const ClusterFacts& cluster, const std::vector<std::string>& typed_options, bool cpu) {
  const bool has_gpus = value_in(cluster.config, "GresTypes").find("gpu") != std::string::npos;
  // In this folder, since a run's folder too must be seen from the nodes.
  const std::string log = fmt::format("rebatch-doctor-{}.out", random_token(4));
  const bool gpus = has_gpus && !cpu;
  Job job{.dir = "rebatch-doctor",
          .nodes = 2,
          .cores_per_rank = 1,
          .device = gpus ? DeviceChoice::kCuda : DeviceChoice::kCpu,
          .host_memory = (gpus ? 4 : 2) * kGiB,
          .time_limit = "10",
          .sbatch_options = typed_options};
  job.sbatch_options.insert(job.sbatch_options.end(), {"--output=" + log, "--error=" + log, "--no-requeue"});
  const std::vector<std::string> options = sbatch_options(job, cluster.sbatch.has_plugin());

  fmt::print(stderr, "rebatch: waiting for the Slurm job rebatch-doctor, which writes {}\n", log);
  const Captured answer = capture(sbatch_command(options, {"--wait"}), Errors::kCapture, std::nullopt,
                                  batch_script({}, {own_program(), "doctor", "--job", "--json"}));
  const auto output = read_file(log);
  if (output) fs::remove(log);
  if (auto findings = findings_in(output.value_or(""))) return *findings;

  Findings findings;
  const Topic topic(findings, "job");
  if (answer.output.find("Submitted batch job") == std::string::npos) {
    topic.problem(trimmed(answer.output),
                  "Give what your site asks for, such as --partition and --account. Add --nodes=1 for a "
                  "partition of one node, and --cpu for one without GPUs.");
  } else if (!output) {
    topic.problem(fmt::format("the job left no output in {}", fs::current_path().string()),
                  "Work in a folder that you can write and that the compute nodes share.");
  } else {
    topic.problem(fmt::format("the job ended without findings: {}", trimmed(*output)),
                  "If rebatch was not found, install it in a folder that all nodes share.");
  }
  findings.back().host = "job";
  return findings;
}

}  // namespace rebatch::doctor
