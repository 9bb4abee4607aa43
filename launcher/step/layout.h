#pragma once

#include <functional>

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
struct Guests {
  std::function<void(const Invitation&)> invite;
  double patience;  // seconds
};

// Where the ranks run. They fill the nodes in order.
struct Layout {
  std::vector<std::string> nodes;
  std::int64_t world;
  std::optional<Guests> guests;

  std::int64_t ranks_per_node() const { return (world + std::ssize(nodes) - 1) / std::ssize(nodes); }
  // The same number of ranks on each node that is left.
  Layout without(const std::vector<std::string>& lost) const;
};

// The job's nodes: all of the allocation's unless it names fewer. One rank per GPU unless it says otherwise.
Layout choose_layout(const Job& job, const Settings& settings, const std::optional<Allocation>& allocation,
                     std::int64_t gpus);

}  // namespace rebatch
