#pragma once

#include <functional>

#include "common/job/batch_plan.h"
#include "common/job/job.h"
#include "launcher/slurm/allocation.h"

namespace rebatch {

// All that an agent needs to join a step.
struct Invitation {
  std::string host;
  int port = 0;
  std::string secret;
};

// The nodes after the first, when something else has started a process on each that can start its agents.
struct Followers {
  std::function<void(const Invitation&)> invite;
  double patience;  // seconds
};

// Where the ranks run. They are numbered node by node.
struct Layout {
  // As evenly as they go.
  Layout(const std::vector<std::string>& names, std::int64_t world);
  // Nodes that get no rank are left out.
  Layout(const std::vector<std::string>& names, const std::vector<std::int64_t>& counts);

  std::vector<std::string> nodes;
  std::vector<std::int64_t> ranks;  // on each of them
  std::optional<Followers> followers;

  std::int64_t world() const;
  std::int64_t most_ranks_on_a_node() const;
  // The ranks of the node at that place in `nodes`, and the reverse.
  Slice ranks_of(std::size_t node) const;
  const std::string& node_of(std::int64_t rank) const;
  // Each node that is left keeps its number of ranks.
  Layout without(const std::vector<std::string>& lost) const;
};

// What a job says of its ranks, beyond its [resources].
struct RankRequest {
  std::optional<std::int64_t> world;
  bool on_gpus = false;
  bool may_share_gpus = false;
  // Counts the GPUs that can be used on one node. It is asked where Slurm has granted none.
  std::function<std::int64_t()> count_gpus;
};

// The job's nodes: all of the allocation's unless it names fewer. One rank per GPU unless it says otherwise.
Layout choose_layout(const Job& job, const Settings& settings, const std::optional<Allocation>& allocation,
                     const RankRequest& request);

// Deals ranks out to the nodes in turn, passing over those that have one on each GPU. Needs enough GPUs.
std::vector<std::int64_t> ranks_on_gpus(std::int64_t world, const std::vector<std::int64_t>& gpus);

}  // namespace rebatch
