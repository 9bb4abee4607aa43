#include "launcher/slurm/requeue.h"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "common/environment.h"
#include "common/error.h"
#include "common/plugin_report.h"

namespace rebatch {
namespace {

// Each output file of the job, and where its copy goes.
std::map<fs::path, fs::path> job_outputs(const Allocation& allocation, const fs::path& folder) {
  std::map<fs::path, fs::path> outputs;
  JobFields job = allocation.fields().value_or(JobFields());
  for (const char* stream : {"StdOut", "StdErr"}) {
    if (fs::is_regular_file(job[stream])) {
      outputs.emplace(job[stream], folder / fmt::format("slurm-{}.{}.kept", allocation.id(), stream));
    }
  }
  return outputs;
}

bool begins_with_file(const fs::path& file, const fs::path& start) {
  std::ifstream whole(file, std::ios::binary);
  std::ifstream part(start, std::ios::binary);
  using Bytes = std::istreambuf_iterator<char>;
  return std::mismatch(Bytes(part), Bytes(), Bytes(whole), Bytes()).first == Bytes();
}

std::string submit_successor(const Allocation& allocation, const JobFields& job, std::chrono::seconds delay) {
  const Captured script = ask_slurm({{"scontrol", "write", "batch_script", allocation.id(), "-"}});
  if (script.status != 0) throw UserError("cannot read the job's script: {}", script.output);
  Command sbatch{{"sbatch", "--parsable", "--open-mode=append", "--dependency=afterany:" + allocation.id()}};
  if (delay.count() > 0) sbatch.argv.push_back(fmt::format("--begin=now+{}", delay.count()));
  for (std::string& option : successor_options(job)) sbatch.argv.push_back(std::move(option));

  // The script's own arguments are known only from the command line.
  const std::string command = job.contains("Command") ? job.at("Command") : "";
  std::istringstream words(fs::exists(command) ? "" : command);
  std::string word;
  sbatch.argv.emplace_back("/dev/stdin");
  for (words >> word; words >> word;) sbatch.argv.push_back(word);

  // This job's variables would pass for the next one's. SLURM_SPANK_* carry the options of plugins.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::string_view(*entry).find('='));
    const bool describes_job =
        (name.starts_with("SLURM_") && name != "SLURM_CONF" && !name.starts_with("SLURM_SPANK_")) ||
        name == "CUDA_VISIBLE_DEVICES" || name == kGpusVariable || name == kGpuLimitVariable ||
        name == kHostLimitVariable || name == kGpusBusyVariable;
    if (describes_job) sbatch.unset.push_back(name);
  }
  const Captured answer = ask_slurm(sbatch, script.output + "\n");
  if (answer.status != 0)
    throw UserError("Slurm neither requeues the job nor takes a successor: {}", answer.output);
  const std::string last_line = answer.output.substr(answer.output.rfind('\n') + 1);
  return last_line.substr(0, last_line.find(';'));
}

}  // namespace

std::vector<std::string> successor_options(JobFields job) {
  const auto is_set = [&](const std::string& field) {
    const std::string& value = job[field];
    return !value.empty() && value != "(null)" && value != "0" && value != "*";
  };
  job["NumNodes"].erase(std::min(job["NumNodes"].find('-'), job["NumNodes"].size()));
  job["TasksPerNode"] = job["NtasksPerN:B:S:C"].substr(0, job["NtasksPerN:B:S:C"].find(':'));
  job["ArrayTaskId"].erase(std::min(job["ArrayTaskId"].find('%'), job["ArrayTaskId"].size()));
  // "gres:gpu:8", or "gres/gpu:8" from 23.02.
  for (const char* field : {"TresPerNode", "TresPerJob", "TresPerTask"}) {
    std::string& tres = job[field];
    for (std::size_t at = 0; (at = tres.find("gres")) != std::string::npos;) tres.erase(at, 5);
    if (field != std::string_view("TresPerNode")) tres = tres.starts_with("gpu") ? tres.substr(4) : "";
  }
  if (is_set("TasksPerNode")) job["NumTasks"] = "";

  std::vector<std::string> options;
  for (const auto& [field, option] :
       std::initializer_list<std::pair<const char*, const char*>>{{"JobName", "job-name"},
                                                                  {"Partition", "partition"},
                                                                  {"Account", "account"},
                                                                  {"QOS", "qos"},
                                                                  {"Reservation", "reservation"},
                                                                  {"Features", "constraint"},
                                                                  {"ExcNodeList", "exclude"},
                                                                  {"TimeLimit", "time"},
                                                                  {"NumNodes", "nodes"},
                                                                  {"NumTasks", "ntasks"},
                                                                  {"TasksPerNode", "ntasks-per-node"},
                                                                  {"CPUs/Task", "cpus-per-task"},
                                                                  {"MinMemoryNode", "mem"},
                                                                  {"MinMemoryCPU", "mem-per-cpu"},
                                                                  {"TresPerNode", "gres"},
                                                                  {"TresPerJob", "gpus"},
                                                                  {"TresPerTask", "gpus-per-task"},
                                                                  {"ArrayTaskId", "array"},
                                                                  {"WorkDir", "chdir"},
                                                                  {"StdOut", "output"},
                                                                  {"StdErr", "error"}}) {
    const bool zero_counts = field == std::string_view("ArrayTaskId") && job[field] == "0";
    if (is_set(field) || zero_counts) options.push_back(fmt::format("--{}={}", option, job[field]));
  }
  if (job["Requeue"] == "0") options.emplace_back("--no-requeue");
  return options;
}

std::string requeue(const Allocation& allocation, std::chrono::seconds delay) {
  JobFields job = allocation.fields().value_or(JobFields());
  if (job["BatchFlag"] == "0") throw UserError("this is no batch job, so Slurm cannot start it again");
  // Only a queued job takes a start time, and by then Slurm is sending this one SIGTERM.
  constexpr const char* kRequeue =
      R"(trap '' TERM; scontrol requeue $0 || exit; [ $1 = 0 ] || scontrol update JobId=$0 StartTime=now+$1; :)";
  if (ask_slurm({{"sh", "-c", kRequeue, allocation.id(), std::to_string(delay.count())}}).status != 0) {
    return submit_successor(allocation, job, delay);
  }
  return allocation.id();
}

void keep_job_output(const Allocation& allocation, const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  for (const auto& [output, copy] : job_outputs(allocation, folder)) {
    if (!fs::copy_file(output, copy, fs::copy_options::overwrite_existing, ignored))
      fs::remove(copy, ignored);
  }
}

void restore_job_output(const Allocation& allocation, const fs::path& folder) {
  if (!env_text("SLURM_RESTART_COUNT")) return;
  for (const auto& [output, copy] : job_outputs(allocation, folder)) {
    if (!fs::exists(copy)) continue;
    // Slurm opens the file for appending, so its writers follow what is put in front.
    if (!begins_with_file(output, copy)) {
      const std::string since = read_file(output).value_or("");
      std::ofstream rewritten(output, std::ios::binary | std::ios::in);
      if (!(rewritten << std::ifstream(copy, std::ios::binary).rdbuf() << since << std::flush)) continue;
    }
    fs::remove(copy);
  }
}

}  // namespace rebatch
