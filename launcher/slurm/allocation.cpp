#include "launcher/slurm/allocation.h"

#include <fmt/ranges.h>
#include <re2/re2.h>

#include <future>
#include <numeric>

#include "common/environment.h"
#include "common/error.h"
#include "common/words.h"

namespace rebatch {

std::optional<std::int64_t> parse_slurm_duration(const std::string& text) {
  const auto dash = text.find('-');
  const auto days = dash == std::string::npos ? 0 : parse_integer(text.substr(0, dash));
  const std::vector<std::string> parts = split(text.substr(dash + 1), ':');
  if (!days || *days > 100'000 || parts.size() < 2 || parts.size() > 3) return std::nullopt;
  std::int64_t seconds = 0;
  for (const std::string& part : parts) {
    const auto value = parse_integer(part);
    if (!value || *value < 0 || *value > 100'000'000) return std::nullopt;
    seconds = seconds * 60 + *value;
  }
  return *days * 86400 + seconds;
}

std::optional<std::int64_t> least_per_node(const std::string& list) {
  std::optional<std::int64_t> least;
  for (const std::string& part : split(list, ',')) {
    if (const auto count = parse_integer(part.substr(0, part.find('('))); count > 0)
      least = std::min(*count, least.value_or(*count));
  }
  return least;
}

JobFields parse_job_fields(const std::string& text) {
  JobFields fields;
  for (std::string line : split(text, '\n')) {
    line.erase(0, line.find_first_not_of(' '));
    // A field that a user chose stands last on its line, and may hold anything.
    for (const char* key : {"JobName=", "WorkDir=", "Command=", "Comment=", "AdminComment=", "SystemComment=",
                            "Extra=", "SubmitLine=", "StdOut=", "StdErr=", "StdIn="}) {
      const auto at = line.starts_with("JobId=") && key == std::string_view("JobName=") ? line.find(key) : 0;
      if (at == std::string::npos || line.compare(at, std::strlen(key), key) != 0) continue;
      fields.emplace(std::string(key, std::strlen(key) - 1), line.substr(at + std::strlen(key)));
      line.erase(at);
      break;
    }
    for (const std::string& word : split(line, ' ')) {
      const auto equals = word.find('=');
      if (equals != std::string::npos) fields.emplace(word.substr(0, equals), word.substr(equals + 1));
    }
  }
  return fields;
}

std::optional<Allocation> Allocation::current() {
  const auto id = env_text("SLURM_JOB_ID");
  return id ? std::optional(Allocation(*id)) : std::nullopt;
}

std::optional<std::string> Allocation::record() const {
  const Captured answer = ask_slurm({{"scontrol", "--details", "show", "job", id_}});
  if (answer.status != 0) return std::nullopt;
  // The id of an array's last task also names the array, whose tasks all come in the answer.
  const std::string records = "\n" + answer.output;
  const auto start = records.find(fmt::format("\nJobId={} ", id_));
  if (start == std::string::npos) return "";
  return records.substr(start + 1, records.find("\n\n", start + 1) - start - 1);
}

std::optional<JobFields> Allocation::fields() const {
  const auto text = record();
  return text ? std::optional(parse_job_fields(*text)) : std::nullopt;
}

std::vector<std::string> Allocation::expand(const std::string& node_list) const {
  const Captured answer = ask_slurm({{"scontrol", "show", "hostnames", node_list}});
  if (answer.status != 0 || answer.output.empty() || node_list.empty()) {
    throw UserError("cannot find the nodes of Slurm job {}; if it has ended, unset SLURM_JOB_ID. {}", id_,
                    answer.output);
  }
  return split(answer.output, '\n');
}

std::vector<std::string> Allocation::nodes() const {
  auto job = fields();
  return expand(job ? (*job)["NodeList"] : env_text("SLURM_JOB_NODELIST").value_or(""));
}

const GpuGrant& Allocation::gpus() const {
  if (gpus_) return *gpus_;
  GpuGrant grant;
  if (const auto text = record()) {
    static const RE2 kNodeLine(R"((?m)^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*))", RE2::Latin1);
    std::map<std::string, std::vector<std::string>> lists_by_gres;
    re2::StringPiece rest(*text);
    for (std::string list, gres; RE2::FindAndConsume(&rest, kNodeLine, &list, &gres);)
      lists_by_gres[gres].push_back(list);
    for (const auto& [gres, lists] : lists_by_gres) {
      for (const std::string& node : expand(fmt::to_string(fmt::join(lists, ","))))
        grant.nodes[node] = parse_node_gpus(gres);
    }
    grant.other_gres = gres_items(parse_job_fields(*text)["TresPerNode"]);
    std::erase_if(grant.other_gres,
                  [](const auto& item) { return item == "gpu" || item.starts_with("gpu:"); });
  } else {
    // With the controller out of reach, this node has to stand for all.
    for (const std::string& node : nodes()) {
      grant.nodes[node] = {.count = env_integer("SLURM_GPUS_ON_NODE").value_or(0),
                           .shared = env_text("SLURM_SHARDS_ON_NODE").has_value()};
    }
  }
  return gpus_.emplace(std::move(grant));
}

bool Allocation::constrains_devices() const {
  const std::string config = ask_slurm({{"scontrol", "show", "config"}}).output;
  return RE2::PartialMatch(config, "(?m)^ConstrainDevices *= yes") &&
         RE2::PartialMatch(config, "(?m)^TaskPlugin *=.*cgroup");
}

std::int64_t Allocation::cpus_per_node() const {
  return least_per_node(env_text("SLURM_JOB_CPUS_PER_NODE").value_or("")).value_or(1);
}

std::optional<std::int64_t> Allocation::tasks_per_node() const {
  if (const auto given = least_per_node(env_text("SLURM_NTASKS_PER_NODE").value_or(""))) return given;
  const auto tasks = env_integer("SLURM_NTASKS");
  if (!tasks) return std::nullopt;
  return std::max<std::int64_t>(*tasks / env_integer("SLURM_JOB_NUM_NODES").value_or(1), 1);
}

bool Allocation::has_pmix() const {
  if (!has_pmix_) has_pmix_ = slurm_has_pmix();
  return *has_pmix_;
}

std::vector<std::string> Allocation::unresponsive(const std::vector<std::string>& nodes) const {
  std::vector<std::future<Captured>> probes;
  for (const std::string& node : nodes) {
    Command probe = srun_on(node);
    probe.argv.insert(probe.argv.end(), {"--mpi=none", "true"});
    probes.push_back(std::async(
        std::launch::async, [probe] { return capture(probe, Errors::kCapture, std::chrono::seconds(20)); }));
  }
  std::vector<std::string> dead;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (probes[i].get().status != 0) dead.push_back(nodes[i]);
  }
  return dead;
}

void Allocation::clear_job_request(Command& starter) const {
  // From 24.11 one OOM kill may otherwise end the whole step.
  starter.set.insert({{"SLURM_OOM_KILL_STEP", "0"}, {"SLURM_EXPORT_ENV", "ALL"}});
  starter.unset.insert(
      starter.unset.end(),
      {"SLURM_CPUS_PER_TASK",   "SRUN_CPUS_PER_TASK",    "SLURM_CPUS_PER_GPU",      "SLURM_TRES_PER_TASK",
       "SLURM_EXACT",           "SLURM_MEM_PER_CPU",     "SLURM_MEM_PER_GPU",       "SLURM_MEM_PER_NODE",
       "SLURM_GPUS_PER_TASK",   "SLURM_GPU_BIND",        "SLURM_TRES_BIND",         "SLURM_NTASKS_PER_GPU",
       "SLURM_NTASKS_PER_TRES", "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_SOCKET", "SLURM_CPU_BIND",
       "SLURM_LABELIO",         "SLURM_STDERRMODE",      "SLURM_STDOUTMODE",        "SRUN_ERROR",
       "SRUN_OUTPUT",           "SRUN_EXPORT_ENV"});
}

Command Allocation::srun(const std::vector<std::string>& nodes,
                         const std::vector<std::int64_t>& tasks) const {
  Command command{{"srun", fmt::format("--ntasks={}", std::reduce(tasks.begin(), tasks.end())), "--overlap",
                   "--mem=0", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL",
                   "--input=none"}};
  const auto add = [&](const std::vector<std::string>& options) {
    command.argv.insert(command.argv.end(), options.begin(), options.end());
  };
  clear_job_request(command);
  // The job's own request, which would contradict the step's.
  command.unset.insert(command.unset.end(),
                       {"SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GRES",
                        "SLURM_NTASKS_PER_NODE", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"});
  CountByNode tasks_by_node;
  std::vector<std::string> node_of_task;
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    tasks_by_node[nodes[node]] = tasks[node];
    node_of_task.insert(node_of_task.end(), tasks[node], nodes[node]);
  }
  const auto [fewest, most] = std::ranges::minmax(tasks);
  if (fewest == most) {
    add({fmt::format("--nodes={}", nodes.size()), fmt::format("--nodelist={}", fmt::join(nodes, ",")),
         fmt::format("--ntasks-per-node={}", most), "--distribution=block"});
  } else {
    add({fmt::format("--nodelist={}", fmt::join(node_of_task, ",")), "--distribution=arbitrary"});
  }
  if (most > cpus_per_node()) add({"--overcommit"});
  add(gpus().step_options(tasks_by_node));
  return command;
}

}  // namespace rebatch
