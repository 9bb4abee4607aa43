#include "launcher/doctor/gpu_trial.h"

#include <fmt/ranges.h>

#include <future>

#include "common/environment.h"
#include "common/job/gpu_trial.h"
#include "common/json_record.h"
#include "common/words.h"
#include "launcher/step/hub.h"
#include "launcher/step/layout.h"
#include "launcher/workload/trainer_workload.h"

namespace rebatch::doctor {
namespace {

using gpu_trial::Tried;

// Never empty: a trainer that ends without a word counts as a trial that was not made.
std::vector<Tried> ask_trainer(Command srun, const std::vector<std::string>& arguments) {
  srun.argv.insert(srun.argv.end(), {"--mpi=none", default_trainer()});
  srun.argv.insert(srun.argv.end(), arguments.begin(), arguments.end());
  const Captured answer = capture(srun, Errors::kCapture, std::chrono::minutes(3));
  std::vector<Tried> trials;
  std::string other;
  for (const std::string& line : split(answer.output, '\n')) {
    if (const auto tried = parse_record<Tried>(line)) {
      trials.push_back(*tried);
    } else {
      other += line + "\n";
    }
  }
  if (trials.empty() || answer.status != 0) {
    trials.push_back(
        {false, false, fmt::format("rebatch-train ended with status {}: {}", answer.status, trimmed(other))});
  }
  return trials;
}

// Returns whether all were made.
bool report_trials(const std::vector<Tried>& trials, const Topic& topic, const char* cure) {
  for (const Tried& tried : trials) {
    if (tried.passed) {
      topic.ok(tried.text);
    } else if (tried.made) {
      topic.problem(tried.text, cure);
    } else {
      topic.warning(tried.text,
                    "Only rebatch-train needs this. It needs a torch that suits the driver, and a free GPU.");
    }
  }
  return std::all_of(trials.begin(), trials.end(), [](const Tried& tried) { return tried.made; });
}

void time_nccl(const Allocation& allocation, const std::vector<std::string>& nodes, const Topic& topic) {
  if (nodes.size() == 1 && env_integer("SLURM_GPUS_ON_NODE").value_or(1) < 2) {
    return topic.ok("no reduction was timed, since this job has one GPU");
  }
  // In this folder, since both nodes must see it.
  const fs::path meeting = fs::absolute(fmt::format("rebatch-doctor-{}.nccl", random_token(4)));
  try {
    replace_file(meeting, "");
  } catch (const std::system_error& error) {
    return topic.warning(fmt::format("no reduction was timed: {}", error.what()),
                         "Work in a folder that you can write and that the compute nodes share.");
  }
  std::vector<Tried> trials =
      ask_trainer(allocation.srun(nodes, Layout(nodes, 2).ranks), {gpu_trial::kTimeReduction, meeting});
  fs::remove(meeting);
  // Both ranks tell of a failure.
  std::stable_partition(trials.begin(), trials.end(), [](const Tried& tried) { return !tried.passed; });
  report_trials({trials.front()}, topic,
                "Ask your administrator which NCCL_SOCKET_IFNAME and NCCL_IB_HCA these nodes need.");
}

}  // namespace

void examine_gpus(const Allocation& allocation, const std::vector<std::string>& nodes, Findings& findings) {
  const bool has_gpus = env_text("SLURM_JOB_GPUS") || env_text("SLURM_STEP_GPUS") ||
                        env_text("SLURM_GPUS_ON_NODE") || env_text(kGpusVariable);
  if (!has_gpus || !version_of(default_trainer())) return;
  std::vector<std::future<std::vector<Tried>>> answers;
  answers.reserve(nodes.size());
  for (const std::string& node : nodes) {
    answers.push_back(std::async(std::launch::async, [srun = allocation.srun_on(node)] {
      return ask_trainer(srun, {gpu_trial::kCheckModels});
    }));
  }
  bool usable = true;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    Findings own;
    usable &= report_trials(answers[i].get(), {own, "gradients"},
                            "A kernel of this torch, or this GPU, computes wrongly. Try another of either.");
    for (Finding& finding : own) finding.host = nodes[i];
    // With the node's other findings.
    const auto last = std::find_if(findings.rbegin(), findings.rend(),
                                   [&](const Finding& finding) { return finding.host == nodes[i]; });
    findings.insert(last == findings.rend() ? findings.end() : last.base(), own.begin(), own.end());
  }
  if (usable) time_nccl(allocation, nodes, {findings, "nccl"});
}

}  // namespace rebatch::doctor
