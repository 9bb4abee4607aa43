#include "launcher/slurm/batch_script.h"

#include <algorithm>

#include "common/error.h"
#include "common/words.h"

namespace rebatch {
namespace {

constexpr std::string_view kPlainLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
// What a rank gets unless the job file says: its loaders need cores beside a GPU, and Slurm's own default
// for memory is often too little, or the whole node.
constexpr std::int64_t kCoresPerGpu = 2;
constexpr Bytes kMemoryPerGpu = 8 * kGiB;
constexpr Bytes kMemoryPerCpuRank = 1 * kGiB;

// sbatch splits a directive at spaces, and reads quotes, backslashes and # by rules of its own.
std::string directive(const std::string& option) {
  if (option.find_first_not_of(kPlainLetters) == std::string::npos) return "#SBATCH " + option + "\n";
  if (option.find_first_of("\n\r") != std::string::npos) {
    throw UserError("sbatch cannot take {} in a script, as it has a line break; choose another name",
                    shell_word(option));
  }
  return fmt::format("#SBATCH \"{}\"\n", replace_all(replace_all(option, "\\", "\\\\"), "\"", "\\\""));
}

std::int64_t mebibytes(Bytes bytes) { return (bytes + kMiB - 1) / kMiB; }

// Slurm fills in no %j where the name has a backslash.
std::string output_pattern(const std::string& folder) {
  return folder.find('\\') == std::string::npos ? replace_all(folder, "%", "%%") + "/slurm-%j.out"
                                                : replace_all(folder, "\\", "\\\\") + "/slurm.out";
}

bool user_gives(const Job& job, std::initializer_list<std::string_view> names) {
  return std::any_of(job.sbatch_options.begin(), job.sbatch_options.end(), [&](const std::string& option) {
    return std::find(names.begin(), names.end(), option.substr(0, option.find('='))) != names.end();
  });
}

bool user_lists(const Job& job, std::string_view resource) {
  return std::any_of(job.sbatch_options.begin(), job.sbatch_options.end(), [&](const std::string& option) {
    return (option.starts_with("--gres=") || option.starts_with("--tres-per-task=")) &&
           option.find(resource) != std::string::npos;
  });
}

bool user_asks_for_whole_gpus(const Job& job) {
  return user_gives(job, {"--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket"}) ||
         user_lists(job, "gpu");
}

// Slurm gives such a job every GPU of its nodes, however few it asks for.
bool takes_whole_nodes_of_gpus(const Job& job) {
  return job.device != DeviceChoice::kCpu && !job.ranks_per_node && !user_lists(job, "shard") &&
         std::ranges::count(job.sbatch_options, "--exclusive") > 0;
}

void add_gpu_options(const Job& job, bool has_plugin, std::vector<std::string>& options) {
  const bool chosen = user_asks_for_whole_gpus(job) || user_lists(job, "shard");
  const std::int64_t count = job.ranks_per_node.value_or(1);
  // --rebatch-gpus holds for every node, and Slurm shares the total of --gpus out as it likes.
  if (!has_plugin || takes_whole_nodes_of_gpus(job)) {
    if (!chosen) options.push_back(fmt::format("--gpus-per-node={}", count));
  } else if (!chosen || (job.ranks_per_node && !user_gives(job, {"--gpus"}))) {
    options.push_back(fmt::format("--rebatch-gpus={}", count));
  }
  if (has_plugin && job.gpu_memory)
    options.push_back(fmt::format("--rebatch-gpu-mem={}M", mebibytes(*job.gpu_memory)));
}

}  // namespace

bool slurm_decides_ranks(const Job& job) {
  if (takes_whole_nodes_of_gpus(job)) return true;
  return job.device != DeviceChoice::kCpu && user_asks_for_whole_gpus(job) &&
         (!job.ranks_per_node || user_gives(job, {"--gpus"}));
}

std::string shell_word(const std::string& text) {
  if (!text.empty() && text.find_first_not_of(kPlainLetters) == std::string::npos) return text;
  // sbatch refuses a script that has CR LF anywhere, and looks for #PBS lines even inside quotes.
  return "'" + replace_all(replace_all(replace_all(text, "'", "'\\''"), "\r\n", "\r''\n"), "\n#", "\n''#") +
         "'";
}

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::vector<std::string> sbatch_options(const Job& job, bool has_plugin) {
  const bool gpus = job.device != DeviceChoice::kCpu;
  const std::int64_t ranks = job.ranks_per_node.value_or(1);
  const std::int64_t cores = job.cores_per_rank.value_or(gpus ? kCoresPerGpu : 1);
  const bool by_gpu = slurm_decides_ranks(job);
  std::vector<std::string> options{"--job-name=" + job.dir.filename().string()};
  if (job.nodes || job.ranks_per_node || !user_gives(job, {"--gpus"}))
    options.push_back(fmt::format("--nodes={}", job.nodes.value_or(1)));
  // A later option overrides its namesake, but sbatch refuses two that ask for one thing in different ways.
  if (!user_gives(job, {"--ntasks", "--ntasks-per-gpu"}) && !(by_gpu && user_gives(job, {"--gpus"})))
    options.push_back(fmt::format("--ntasks-per-node={}", ranks));
  if (by_gpu && !user_gives(job, {"--cpus-per-task"})) {
    options.push_back(fmt::format("--cpus-per-gpu={}", cores));
  } else if (!user_gives(job, {"--cpus-per-gpu"})) {
    options.push_back(fmt::format("--cpus-per-task={}", cores));
  }
  if (by_gpu && !job.host_memory && !user_gives(job, {"--mem", "--mem-per-cpu"})) {
    const bool all = takes_whole_nodes_of_gpus(job) && !user_gives(job, {"--mem-per-gpu"});
    options.push_back(all ? "--mem=0" : fmt::format("--mem-per-gpu={}M", mebibytes(kMemoryPerGpu + kGiB)));
  } else if (!user_gives(job, {"--mem-per-cpu", "--mem-per-gpu"})) {
    const Bytes usual = ranks * (gpus ? kMemoryPerGpu : kMemoryPerCpuRank) + kGiB;
    options.push_back(fmt::format("--mem={}M", mebibytes(job.host_memory.value_or(usual))));
  }
  options.insert(options.end(), {"--output=" + output_pattern(job.dir), "--open-mode=append", "--no-kill"});
  if (gpus) add_gpu_options(job, has_plugin, options);
  if (job.partition) options.push_back("--partition=" + *job.partition);
  if (job.account) options.push_back("--account=" + *job.account);
  if (job.time_limit) options.push_back("--time=" + *job.time_limit);
  options.insert(options.end(), job.sbatch_options.begin(), job.sbatch_options.end());
  return options;
}

std::string batch_script(const std::vector<std::string>& options, const std::vector<std::string>& command) {
  std::string script = "#!/bin/sh\n";
  for (const std::string& option : options) script += directive(option);
  return script + "\nexec " + shell_line(command) + "\n";
}

}  // namespace rebatch
