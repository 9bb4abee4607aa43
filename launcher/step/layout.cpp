#include "launcher/step/layout.h"

#include <fmt/ranges.h>

#include <numeric>

#include "common/environment.h"
#include "common/error.h"
#include "common/words.h"

namespace rebatch {
namespace {

std::vector<std::int64_t> even_counts(std::int64_t world, std::int64_t nodes) {
  std::vector<std::int64_t> counts(nodes);
  for (std::int64_t node = 0; node < nodes; ++node) counts[node] = even_part(world, 1, nodes, node).count;
  return counts;
}

std::vector<std::string> nodes_for(const Job& job, const Settings& settings,
                                   const std::optional<Allocation>& allocation) {
  std::vector<std::string> nodes = allocation ? allocation->nodes() : std::vector{host_name()};
  if (job.nodes > std::ssize(nodes)) {
    settings.reject(
        "resources.nodes",
        allocation
            ? fmt::format("is {}, and Slurm job {} has {}; ask Slurm for more, or --set resources.nodes={}",
                          *job.nodes, allocation->id(), nodes.size(), nodes.size())
            : fmt::format("is {}, and this is one machine; use `rebatch submit`, or --set resources.nodes=1",
                          *job.nodes));
  }
  nodes.resize(job.nodes.value_or(std::ssize(nodes)));
  return nodes;
}

// --rebatch-gpus keeps only some of a node's GPUs, and says so in CUDA_VISIBLE_DEVICES.
std::vector<std::int64_t> granted_gpus(const GpuGrant& grant, const std::vector<std::string>& nodes) {
  const auto visible = std::ssize(split(env_text("CUDA_VISIBLE_DEVICES").value_or(""), ','));
  const bool narrowed = visible > 0 && visible < env_integer("SLURM_GPUS_ON_NODE");
  std::vector<std::int64_t> gpus(nodes.size());
  std::transform(nodes.begin(), nodes.end(), gpus.begin(), [&](const std::string& node) {
    return narrowed ? std::min(visible, grant.on(node).count) : grant.on(node).count;
  });
  return gpus;
}

}  // namespace

Layout::Layout(const std::vector<std::string>& names, std::int64_t world)
    : Layout(names, even_counts(world, std::ssize(names))) {}

Layout::Layout(const std::vector<std::string>& names, const std::vector<std::int64_t>& counts) {
  for (std::size_t node = 0; node < names.size(); ++node) {
    if (counts[node] == 0) continue;
    nodes.push_back(names[node]);
    ranks.push_back(counts[node]);
  }
}

std::int64_t Layout::world() const { return std::reduce(ranks.begin(), ranks.end()); }

std::int64_t Layout::most_ranks_on_a_node() const { return std::ranges::max(ranks); }

Slice Layout::ranks_of(std::size_t node) const {
  return {std::reduce(ranks.data(), ranks.data() + node), ranks[node]};
}

const std::string& Layout::node_of(std::int64_t rank) const {
  std::size_t node = 0;
  while (rank >= ranks[node]) rank -= ranks[node++];
  return nodes[node];
}

Layout Layout::without(const std::vector<std::string>& lost) const {
  std::vector<std::int64_t> counts = ranks;
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    if (std::find(lost.begin(), lost.end(), nodes[node]) != lost.end()) counts[node] = 0;
  }
  Layout rest(nodes, counts);
  rest.followers = followers;
  return rest;
}

std::vector<std::int64_t> ranks_on_gpus(std::int64_t world, const std::vector<std::int64_t>& gpus) {
  std::vector<std::int64_t> ranks(gpus.size());
  for (std::size_t node = 0; world > 0; node = (node + 1) % gpus.size()) {
    if (ranks[node] == gpus[node]) continue;
    ++ranks[node];
    --world;
  }
  return ranks;
}

Layout choose_layout(const Job& job, const Settings& settings, const std::optional<Allocation>& allocation,
                     const RankRequest& request) {
  const std::vector<std::string> nodes = nodes_for(job, settings, allocation);
  std::optional<std::int64_t> world = request.world;
  if (!world && job.ranks_per_node) world = *job.ranks_per_node * std::ssize(nodes);

  std::vector<std::int64_t> gpus(nodes.size());
  if (request.on_gpus && allocation && allocation->gpus().has_gpus()) {
    gpus = granted_gpus(allocation->gpus(), nodes);
  } else if (request.on_gpus && !(world && request.may_share_gpus)) {
    gpus.assign(nodes.size(), request.count_gpus());
  }
  const std::int64_t all_gpus = std::reduce(gpus.begin(), gpus.end());
  if (!world) {
    const std::int64_t tasks = allocation ? allocation->tasks_per_node().value_or(1) : 1;
    world = all_gpus > 0 ? all_gpus : std::min(tasks, kMaxRanks + 1) * std::ssize(nodes);
  }
  if (world > kMaxRanks) {
    throw UserError(
        "{} ranks on {} nodes are more than the {} ranks that a job may have; lower resources.nodes "
        "or resources.ranks_per_node",
        *world, nodes.size(), kMaxRanks);
  }
  if (world <= all_gpus) return {nodes, ranks_on_gpus(*world, gpus)};
  if (all_gpus > 0 && !request.may_share_gpus) {
    settings.reject("resources.ranks_per_node",
                    fmt::format("is {}, and {} GPUs can be used here; lower it, or ask for more GPUs",
                                *world / std::ssize(nodes), fmt::join(gpus, " + ")));
  }
  return {nodes, *world};
}

}  // namespace rebatch
