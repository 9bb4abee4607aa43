#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/slurm/client.h"
#include "launcher/slurm/gpu_grant.h"

namespace rebatch {

// Seconds in "[days-][hours:]minutes:seconds", as Slurm prints them; nothing for UNLIMITED.
std::optional<std::int64_t> parse_slurm_duration(const std::string& text);

// The least count in a list such as "16(x2),8".
std::optional<std::int64_t> least_per_node(const std::string& list);

// The fields of `scontrol show job`.
using JobFields = std::map<std::string, std::string>;
JobFields parse_job_fields(const std::string& text);

// The Slurm job that this process runs in.
class Allocation {
 public:
  static std::optional<Allocation> current();

  const std::string& id() const { return id_; }
  // These ask the controller: the environment is stale after a node is lost.
  std::optional<JobFields> fields() const;
  std::vector<std::string> nodes() const;

  // As it was when first asked for: Slurm's account of it is muddled once a node is lost.
  const GpuGrant& gpus() const;
  // Whether a step's tasks can open only its own GPUs, which they then number from 0.
  bool constrains_devices() const;

  std::int64_t cpus_per_node() const;  // on the node that has fewest
  std::optional<std::int64_t> tasks_per_node() const;
  bool has_pmix() const;
  // Those of `nodes` that cannot start a task.
  std::vector<std::string> unresponsive(const std::vector<std::string>& nodes) const;

  // Takes from the environment of srun, or of a program that calls it, what would keep a step from starting
  // any number of tasks on all of the job's resources.
  void clear_job_request(Command& starter) const;
  // A step with `tasks[i]` tasks on `nodes[i]`, numbered in that order, and with the job's GPUs there.
  Command srun(const std::vector<std::string>& nodes, const std::vector<std::int64_t>& tasks) const;
  // A step of one task.
  Command srun_on(const std::string& node) const { return srun({node}, {1}); }

 private:
  explicit Allocation(std::string id) : id_(std::move(id)) {}
  // The job's part of what `scontrol show job` prints.
  std::optional<std::string> record() const;
  std::vector<std::string> expand(const std::string& node_list) const;

  std::string id_;
  mutable std::optional<GpuGrant> gpus_;
  mutable std::optional<bool> has_pmix_;
};

}  // namespace rebatch
