// Where states are kept.
#pragma once

#include <optional>
#include <vector>

#include "common/job/scratch.h"

namespace rebatch {

struct StoredState {
  fs::path path;
  std::int64_t step;
};

// The trainer's part of a run folder.
class Checkpoints {
 public:
  explicit Checkpoints(fs::path run) : run_(std::move(run)) {}

  fs::path folder() const { return run_ / "checkpoints"; }
  fs::path path(std::int64_t step) const;
  fs::path newest_weights() const { return run_ / "model.safetensors"; }
  fs::path best_weights() const { return run_ / "best.safetensors"; }

  std::vector<StoredState> newest_first() const;
  // Weights are there, and no checkpoint, sound or damaged.
  bool were_removed() const;
  // Keeps the newest `keep`, and the one at `best_step`.
  void prune(std::int64_t keep, std::int64_t best_step) const;
  // Removes what killed writers left.
  void sweep() const;

 private:
  fs::path run_;
};

// One run's snapshots on this node. Other users share the scratch folder, so this one is private.
class Snapshots {
 public:
  Snapshots(const fs::path& scratch, const std::string& run_id);

  // Makes the folder if need be.
  fs::path prepare(std::int64_t attempt, std::int64_t step) const;
  // Keeps only this attempt's files from `first_step` on. Those may be another node's, and not yet whole,
  // if the nodes share the scratch folder.
  void prune(std::int64_t attempt, std::int64_t first_step) const;

 private:
  fs::path folder_;
};

}  // namespace rebatch
