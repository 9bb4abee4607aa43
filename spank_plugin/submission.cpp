#include "spank_plugin/submission.h"

#include <algorithm>

#include "common/error.h"
#include "spank_plugin/text.h"

namespace rebatch::plugin {
namespace {

std::string option_value(const SlurmOptions& given, const std::string& name) {
  return given.contains(name) ? given.at(name) : "";
}

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::any_of(words.begin(), words.end(), [&](auto word) { return text.find(word) != text.npos; });
}

bool chooses_gpus(const SlurmOptions& given) {
  return std::any_of(given.begin(), given.end(), [](const auto& option) {
    const auto& [name, value] = option;
    const bool lists_resources = name == "gres" || name == "tres-per-task";
    return lists_resources ? mentions(value, {"gpu", "shard", "mps", "none"}) : mentions(name, {"gpu"});
  });
}

// Whole GPUs on each node, from "a100:2" or "gres/gpu:a100:2,gres/nic:1"; 0 if those options do not say.
int gpus_per_node(const SlurmOptions& given) {
  auto items = split(option_value(given, "gpus-per-node"));
  for (auto& item : split(option_value(given, "gres"))) {
    if (mentions(item, {"gpu"})) items.push_back(std::move(item));
  }
  int count = 0;
  for (const auto& item : items) count += parse_gpu_count(item.substr(item.rfind(':') + 1)).value_or(1);
  return count;
}

SlurmOptions gres_for(const Request& request, const SlurmOptions& given, const Settings& settings) {
  const int gpus = request.gpus.value_or(settings.default_gpus);
  const Bytes bytes = request.share ? request.share->bytes : 0;
  // Slurm takes a job's shards from one GPU.
  if (settings.shard_size == 0 || gpus > 1 || bytes == 0) return {{"gpus-per-node", std::to_string(gpus)}};
  const Bytes shards = (bytes + settings.shard_size - 1) / settings.shard_size;
  auto items = split(option_value(given, "gres"));
  for (auto& item : items) {  // Slurm has put "gres:" or "gres/" before each, and will again
    if (item.starts_with("gres:") || item.starts_with("gres/")) item.erase(0, 5);
  }
  items.push_back(fmt::format("shard:{}", shards));
  return {{"gres", fmt::format("{}", fmt::join(items, ","))}};
}

}  // namespace

Submission plan_submission(const Request& request, const SlurmOptions& given, const Settings& settings) {
  if (!settings.observe) settings.check(request);
  if (given.contains("jobid")) return {.partial_step = chooses_gpus(given)};

  const std::string partition = option_value(given, "partition");
  const int granted = gpus_per_node(given);
  if (!settings.observe) {
    for (const auto& name : split(partition)) settings.check_partition(name);
    if (granted > 0 && request.gpus > granted) {
      throw UserError(
          "--rebatch-gpus={} is more than the {} per node that the job asks of Slurm; make them agree",
          *request.gpus, granted);
    }
  }
  if (chooses_gpus(given) || settings.is_unmanaged(partition)) return {};
  return {.added = gres_for(request, given, settings)};
}

}  // namespace rebatch::plugin
