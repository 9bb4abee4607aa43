#include "launcher/slurm/gpu_grant.h"

#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "common/environment.h"
#include "common/words.h"

namespace rebatch {
namespace {

// "0-1,4" is 0, 1 and 4.
std::vector<std::int64_t> expand_ranges(const std::string& ranges) {
  constexpr std::int64_t kMostDevices = 1024;
  std::vector<std::int64_t> numbers;
  for (const std::string& range : split(ranges, ',')) {
    const auto first = parse_integer(range.substr(0, range.find('-')));
    const auto last = parse_integer(range.substr(range.find('-') + 1));
    if (!first || !last) continue;
    for (std::int64_t number = *first; number <= std::min(*last, kMostDevices); ++number)
      numbers.push_back(number);
  }
  return numbers;
}

// Slurm says "IDX:1" of shards, and from 23.11 how many of each GPU's are the job's: "0/4,2/4".
std::vector<std::int64_t> devices_in(const std::string& detail) {
  if (detail.starts_with("IDX:")) return expand_ranges(detail.substr(4));
  std::vector<std::int64_t> devices;
  const std::vector<std::string> shares = split(detail, ',');
  for (std::int64_t device = 0; device < std::ssize(shares); ++device) {
    const std::string& share = shares[device];
    if (share.find('/') != std::string::npos && !share.starts_with("0/")) devices.push_back(device);
  }
  return devices;
}

}  // namespace

NodeGpus parse_node_gpus(const std::string& gres) {
  static const RE2 kItem(R"((?:^|,)(?:gres[:/])?(gpu|shard|mps)(:[^(,]*)?(?:\(([^)]*)\))?)", RE2::Latin1);
  NodeGpus gpus;
  std::vector<std::int64_t> indices;
  re2::StringPiece rest(gres);
  for (std::string name, amount, detail; RE2::FindAndConsume(&rest, kItem, &name, &amount, &detail);) {
    if (!rest.empty() && rest[0] != ',') continue;  // another resource, such as gpu_memory
    const std::vector<std::int64_t> devices = devices_in(detail);
    indices.insert(indices.end(), devices.begin(), devices.end());
    if (name != "gpu") {
      gpus.shared = true;
      gpus.count += std::max<std::int64_t>(std::ssize(devices), 1);
    } else if (!devices.empty()) {
      gpus.count += std::ssize(devices);
    } else {
      // GPUs with no File= in gres.conf are only counted: "gpu:2" or "gpu(CNT:2)".
      const std::string& counted = detail.starts_with("CNT:") ? detail : amount;
      gpus.count += std::clamp<std::int64_t>(
          parse_integer(counted.substr(counted.rfind(':') + 1)).value_or(0), 0, 1024);
    }
  }
  std::sort(indices.begin(), indices.end());
  gpus.indices = fmt::to_string(fmt::join(indices, ","));
  return gpus;
}

std::vector<std::string> gres_items(const std::string& tres) {
  std::vector<std::string> items;
  for (const std::string& item : split(tres, ',')) {
    // Before 23.02 they begin with "gres:".
    if (item.starts_with("gres:") || item.starts_with("gres/"))
      items.push_back(replace_all(item.substr(5), "=", ":"));
  }
  return items;
}

bool GpuGrant::has_gpus() const {
  return std::any_of(nodes.begin(), nodes.end(), [](const auto& node) { return node.second.count > 0; });
}

std::vector<std::string> GpuGrant::step_options(const CountByNode& tasks) const {
  // Shards can only be asked for by node, so a step inherits them rightly.
  if (!has_gpus() || nodes.begin()->second.shared) return {};
  std::int64_t least = nodes.begin()->second.count;
  for (const auto& [name, gpus] : nodes) least = std::min(least, gpus.count);
  const bool one_for_each_task = std::all_of(
      tasks.begin(), tasks.end(), [&](const auto& node) { return node.second <= on(node.first).count; });
  const bool least_is_too_few =
      std::any_of(tasks.begin(), tasks.end(), [&](const auto& node) { return node.second > least; });

  std::vector<std::string> options;
  if (least_is_too_few && one_for_each_task) {
    // This is the only request that differs from node to node. Nor would a step for each node do: Slurm
    // 22.05 refuses one that asks for more than some other node of the job has.
    options = {"--gpus-per-task=1", kUnboundTasks};
  } else if (least > 0) {
    options = {fmt::format("--gpus-per-node={}", least)};
  }
  // A step that names one resource inherits none.
  if (!other_gres.empty()) options.push_back(fmt::format("--gres={}", fmt::join(other_gres, ",")));
  if (options.empty()) options.emplace_back("--gres=none");
  return options;
}

}  // namespace rebatch
