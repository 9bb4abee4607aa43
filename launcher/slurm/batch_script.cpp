#include "launcher/slurm/batch_script.h"

#include <fmt/format.h>

namespace rebatch {
namespace {

constexpr std::string_view kPlainLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
// What a rank gets unless the job file says: its loaders need cores beside a GPU, and Slurm's own default
// for memory is often too little, or the whole node.
constexpr std::int64_t kCoresPerGpu = 2;
constexpr Bytes kMemoryPerGpu = 8 * kGiB;
constexpr Bytes kMemoryPerCpuRank = 1 * kGiB;

std::string replace_all(std::string text, char letter, std::string_view replacement) {
  for (std::size_t at = 0; (at = text.find(letter, at)) != std::string::npos; at += replacement.size()) {
    text.replace(at, 1, replacement);
  }
  return text;
}

// sbatch splits a directive at spaces, and reads quotes, backslashes and # by rules of its own.
std::string directive(const std::string& option) {
  if (option.find_first_not_of(kPlainLetters) == std::string::npos) return "#SBATCH " + option + "\n";
  std::string quoted = replace_all(replace_all(option, '\\', "\\\\"), '"', "\\\"");
  return fmt::format("#SBATCH \"{}\"\n", replace_all(replace_all(quoted, '\n', " "), '\r', " "));
}

std::int64_t mebibytes(Bytes bytes) { return (bytes + kMiB - 1) / kMiB; }

}  // namespace

std::string shell_word(const std::string& text) {
  if (!text.empty() && text.find_first_not_of(kPlainLetters) == std::string::npos) return text;
  return "'" + replace_all(text, '\'', "'\\''") + "'";
}

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string batch_script(const Job& job, const std::vector<std::string>& command, bool has_plugin) {
  const bool gpus = job.device != DeviceChoice::kCpu;
  const std::int64_t ranks = job.ranks_per_node.value_or(1);
  std::vector<std::string> options{
      "--job-name=" + job.dir.filename().string(),
      fmt::format("--nodes={}", job.nodes.value_or(1)),
      fmt::format("--ntasks-per-node={}", ranks),
      fmt::format("--cpus-per-task={}", job.cores_per_rank.value_or(gpus ? kCoresPerGpu : 1)),
      fmt::format("--mem={}M", mebibytes(job.host_memory.value_or(
                                   ranks * (gpus ? kMemoryPerGpu : kMemoryPerCpuRank) + kGiB))),
      fmt::format("--output={}/slurm-%j.out", replace_all(job.dir, '%', "%%")),
      "--open-mode=append",
      "--no-kill"};
  if (gpus) options.push_back(fmt::format("--{}={}", has_plugin ? "rebatch-gpus" : "gpus-per-node", ranks));
  if (gpus && has_plugin && job.gpu_memory)
    options.push_back(fmt::format("--rebatch-gpu-mem={}M", mebibytes(*job.gpu_memory)));
  if (job.partition) options.push_back("--partition=" + *job.partition);
  if (job.account) options.push_back("--account=" + *job.account);
  if (job.time_limit) options.push_back("--time=" + *job.time_limit);
  options.insert(options.end(), job.sbatch_options.begin(), job.sbatch_options.end());

  std::string script = "#!/bin/sh\n";
  for (const std::string& option : options) script += directive(option);
  return script + "\nexec " + shell_line(command) + "\n";
}

}  // namespace rebatch
