#include <set>

#include "common/environment.h"
#include "common/error.h"
#include "common/job/message.h"
#include "common/words.h"
#include "launcher/cli/commands.h"
#include "launcher/cli/slurm_arguments.h"
#include "launcher/doctor/trial.h"

namespace rebatch::doctor {
namespace {

struct Request {
  bool job = false;
  bool cpu = false;
  bool json = false;
};

// What holds for the whole cluster is shown once; `said` remembers it.
void print_findings(const Findings& findings, std::set<std::string>& said) {
  constexpr const char* kIndent = "\n                      ";
  std::string host;
  for (const Finding& finding : findings) {
    static const std::set<std::string> kShared{"slurm", "mpi", "plugin", "variables"};
    if (kShared.contains(finding.topic) && !said.insert(finding.text).second) continue;
    if (std::exchange(host, finding.host) != finding.host) fmt::print("{}\n", host);
    fmt::print("  {:<9}{:<11}{}{}\n", Json(finding.level).get<std::string>(), finding.topic,
               replace_all(finding.text, "\n", kIndent), finding.cure.empty() ? "" : kIndent + finding.cure);
  }
  std::fflush(stdout);
}

Findings examine_here(const ClusterFacts& cluster) {
  Findings findings = judge_cluster(cluster);
  for (Finding& finding : judge_node(gather_node())) findings.push_back(std::move(finding));
  for (Finding& finding : findings) finding.host = host_name();
  return findings;
}

int run_doctor(const Request& request, const std::vector<std::string>& options) {
  if (!request.job && !options.empty())
    throw UserError("{} is not understood; sbatch's options go with --job", options.front());
  Findings all;
  std::set<std::string> said;
  const auto take = [&](const Findings& findings) {
    if (!request.json) print_findings(findings, said);
    all.insert(all.end(), findings.begin(), findings.end());
  };
  if (const auto allocation = Allocation::current(); allocation && request.job) {
    take(examine(*allocation));
  } else {
    const ClusterFacts cluster = gather_cluster();
    if (request.job && !cluster.sbatch.installed)
      throw UserError("--job needs Slurm, and sbatch is not on the PATH; load its module");
    take(examine_here(cluster));
    if (request.job && !cluster.config.empty()) take(submit_trial(cluster, options, request.cpu));
  }
  if (request.json) fmt::print("{}", json_line(all));
  return std::any_of(all.begin(), all.end(), [](auto& finding) { return finding.level == Level::kProblem; });
}

}  // namespace
}  // namespace rebatch::doctor

void rebatch::add_doctor_command(CLI::App& app) {
  const auto request = std::make_shared<doctor::Request>();
  CLI::App* command =
      app.add_subcommand("doctor", "Check this machine and its Slurm, and say what to put right");
  CLI::Option* job = command->add_flag("--job", request->job, "Also check two compute nodes, in a short job");
  command->add_flag("--cpu", request->cpu, "That job asks for no GPU")->needs(job);
  command->add_flag("--json", request->json, "For programs");
  add_sbatch_arguments(*command);
  command->footer(
      "The exit status is 1 if there is a problem.\nExample: rebatch doctor --job --partition gpu");
  command->callback(
      [=] { throw CLI::RuntimeError(doctor::run_doctor(*request, sbatch_arguments(*command))); });
}
