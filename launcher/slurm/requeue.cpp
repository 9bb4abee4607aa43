#include "launcher/slurm/requeue.h"

#include <fmt/ranges.h>

#include <fstream>
#include <sstream>

#include "common/environment.h"
#include "common/error.h"
#include "common/plugin_report.h"
#include "common/words.h"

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

std::string submit_successor(const Allocation& allocation, JobFields job, std::chrono::seconds delay) {
  // scontrol counts only the nodes that are left.
  job["NumNodes"] = env_text("SLURM_JOB_NUM_NODES").value_or(job["NumNodes"]);
  // It also reads %% otherwise than the node does. The script's own line is then the better guess.
  for (const char* stream : {"StdOut", "StdErr"}) {
    if (!fs::is_directory(fs::path(job[stream]).parent_path())) job.erase(stream);
  }
  const Captured script = ask_slurm({{"scontrol", "write", "batch_script", allocation.id(), "-"}});
  if (script.status != 0) throw UserError("cannot read the job's script: {}", script.output);
  Command sbatch{{"sbatch", "--parsable", "--open-mode=append", "--no-kill",
                  "--dependency=afterany:" + allocation.id()}};
  if (delay.count() > 0) sbatch.argv.push_back(fmt::format("--begin=now+{}", delay.count()));
  for (std::string& option : successor_options(job)) sbatch.argv.push_back(std::move(option));

  // The script's own arguments are known only from the command line.
  const std::string command = job.contains("Command") ? job.at("Command") : "";
  std::istringstream words(fs::exists(command) ? "" : command);
  std::string word;
  sbatch.argv.emplace_back("/dev/stdin");
  for (words >> word; words >> word;) sbatch.argv.push_back(word);

  // This job's variables would pass for the next one's. SLURM_SPANK_* carry the options of plugins.
  for (const auto& [name, value] : own_environment()) {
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

// What follows "gpu:".
std::string gpu_amount(const std::string& tres) {
  for (const std::string& item : gres_items(tres)) {
    if (item.starts_with("gpu:")) return item.substr(4);
  }
  return "";
}

}  // namespace

std::vector<std::string> successor_options(JobFields job) {
  const auto is_set = [&](const std::string& field) {
    const std::string& value = job[field];
    return !value.empty() && value != "(null)" && value != "0" && value != "*" && value != "N/A";
  };
  job["NumNodes"].erase(std::min(job["NumNodes"].find('-'), job["NumNodes"].size()));
  job["TasksPerNode"] = job["NtasksPerN:B:S:C"].substr(0, job["NtasksPerN:B:S:C"].find(':'));
  job["ArrayTaskId"].erase(std::min(job["ArrayTaskId"].find('%'), job["ArrayTaskId"].size()));
  job["TresPerNode"] = fmt::to_string(fmt::join(gres_items(job["TresPerNode"]), ","));
  for (const char* field : {"TresPerJob", "TresPerTask", "MemPerTres", "CpusPerTres"})
    job[field] = gpu_amount(job[field]);
  // scontrol prints 1536M as 1.50G, which sbatch does not read.
  for (const char* field : {"MinMemoryNode", "MinMemoryCPU"}) {
    if (const auto bytes = parse_size(job[field])) job[field] = fmt::format("{}M", *bytes / kMiB);
    if (is_set("MemPerTres")) job[field] = "";
  }
  if (is_set("CpusPerTres")) job["CPUs/Task"] = "";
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
                                                                  {"MemPerTres", "mem-per-gpu"},
                                                                  {"CpusPerTres", "cpus-per-gpu"},
                                                                  {"Licenses", "licenses"},
                                                                  {"ArrayTaskId", "array"},
                                                                  {"WorkDir", "chdir"},
                                                                  {"StdOut", "output"},
                                                                  {"StdErr", "error"}}) {
    const bool zero_counts = job[field] == "0" && (field == std::string_view("ArrayTaskId") ||
                                                   field == std::string_view("MinMemoryNode"));
    if (is_set(field) || zero_counts) options.push_back(fmt::format("--{}={}", option, job[field]));
  }
  if (job["OverSubscribe"] == "NO" && !job.contains("Exclusive")) options.emplace_back("--exclusive");
  if (job["Exclusive"] == "NODE") options.emplace_back("--exclusive");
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
