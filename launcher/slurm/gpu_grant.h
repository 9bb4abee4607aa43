// The GPUs that Slurm gave a job, and how a step gets them.
//
// A step cannot simply inherit the job's request. One that overlaps other steps takes a single GPU on each
// node but the last under --gpus, multiplies --gpus-per-task by its own number of tasks, and gets none of the
// GPUs that came with --exclusive. So each step asks by name for what the job holds.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace rebatch {

// What a job holds on one node.
struct NodeGpus {
  std::int64_t count = 0;
  std::string indices;  // Slurm's numbers for them, as in "0,1,4"; empty if it has none
  bool shared = false;  // the job has only shards of them, or a part through MPS

  bool operator==(const NodeGpus&) const = default;
};

// From the GRES= field of `scontrol --details show job`, such as "gpu:a100:3(IDX:0-1,4),nic:1(IDX:0)".
NodeGpus parse_node_gpus(const std::string& gres);

// The items of a list such as "cpu=4,gres/gpu:a100=2" that are GRES, as sbatch takes them: "gpu:a100:2".
std::vector<std::string> gres_items(const std::string& tres);

// A number for each of some nodes, by name.
using CountByNode = std::map<std::string, std::int64_t>;

inline constexpr const char* kUnboundTasks = "--gpu-bind=none";

struct GpuGrant {
  std::map<std::string, NodeGpus> nodes;  // all of the job's
  std::vector<std::string> other_gres;    // on each node, such as "nic:1"

  NodeGpus on(const std::string& node) const { return nodes.contains(node) ? nodes.at(node) : NodeGpus(); }
  bool has_gpus() const;

  // srun's options for a step with these tasks. Every task sees all of the step's GPUs on its node.
  std::vector<std::string> step_options(const CountByNode& tasks) const;
};

}  // namespace rebatch
