#pragma once

#include <set>

#include "common/job/protocol.h"

namespace rebatch {

// The batch sizes of an attempt.
struct Sizes {
  std::int64_t micro = 0;
  std::int64_t ceiling = 0;  // a worker may grow up to here
  std::int64_t eval = 0;
  std::int64_t workers = 0;  // a script's data-loader workers

  bool operator==(const Sizes&) const = default;
};

struct AttemptRecord {
  std::int64_t first_micro_batch;
  std::int64_t micro_batch;  // its latest
  std::int64_t world_size;
  std::int64_t from_step = 0;
  std::int64_t to_step = 0;
  std::int64_t resizes = 0;
  std::string cause;  // empty unless it died or was stopped
  std::string text;   // what was seen and done
  bool ended = false;
  double started = 0;
  double seconds = std::numeric_limits<double>::infinity();  // until its death is recorded
};

// What a run's events add up to. docs/run-folder.md describes them.
struct History {
  static constexpr int kFormat = 1;

  static fs::path file(const fs::path& folder) { return folder / "events.jsonl"; }
  // Empty if the folder has no events. Lines that a crash tore are passed over.
  static History read(const fs::path& folder);
  void apply(const Json& event);

  std::string run_id;
  std::string ending;  // "finished", "failed" or "interrupted"; empty if the last launch did not say
  std::string reason;
  std::string slurm_job;
  std::string footprint;  // of the last launch
  std::string resources;  // what `sizes` were found with
  Sizes sizes;
  std::int64_t global_batch = 0;
  std::vector<AttemptRecord> attempts;

  std::int64_t step = 0;
  std::int64_t highest_step = 0;
  std::int64_t last_step = 0;
  std::int64_t steps_per_epoch = 0;
  std::optional<double> loss;
  std::optional<double> best_valid_loss;

  std::int64_t checkpoint_step = 0;
  std::vector<protocol::Snapshot> snapshots;  // the newest few of the one history
  std::set<std::string> snapshot_folders;
  std::int64_t barren_requeues = 0;  // in a row, after allocations that brought no progress

  std::int64_t epoch() const {
    return step > 0 && steps_per_epoch > 0 ? (step - 1) / steps_per_epoch + 1 : 0;
  }
  std::int64_t saved_step() const {
    return std::max(checkpoint_step, snapshots.empty() ? 0 : snapshots.back().step);
  }

 private:
  void apply_to_attempt(const std::string& kind, const Json& event);
};

}  // namespace rebatch
