#pragma once

#include <set>

#include "common/job/protocol.h"
#include "launcher/run_folder/event_reader.h"

namespace rebatch {

struct AttemptRecord {
  std::int64_t first_micro_batch;
  std::int64_t micro_batch;  // its latest
  std::int64_t world_size;
  std::int64_t from_step = 0;
  std::int64_t to_step = 0;
  std::int64_t resizes = 0;
  std::string cause;                 // empty unless it died or was stopped
  std::string text;                  // what was seen and done
  std::optional<std::int64_t> rank;  // that had the reason
  bool ended = false;
  double started = 0;
  double seconds = std::numeric_limits<double>::infinity();  // until its death is recorded
};

struct MemoryUse {
  Bytes held = 0;   // 0 if it is not known
  Bytes limit = 0;  // 0 if there is none
};

// Where a run is, for people. A script's figures are read from its output, so they may be wrong.
struct Progress {
  std::int64_t step = 0;
  std::int64_t last_step = 0;  // 0 if it is not known
  std::int64_t epoch = 0;
  std::optional<double> loss;
  std::optional<double> seconds_per_step;  // with validation and saving, since the last change of size
  double time = 0;                         // at which the step was reached
  bool recomputes = false;                 // activations, in the last step
  bool on_gpu = false;
  MemoryUse rank_memory;  // rank 0's, on its device
  MemoryUse host_memory;  // the fullest node's
};

// What a run's events add up to. docs/run-folder.md describes them.
struct History {
  static constexpr int kFormat = 1;

  // Empty if the folder has no events.
  static History read(const fs::path& folder);
  void catch_up(EventReader& events);
  void apply(const event::Record& record);

  std::string run_id;
  std::int64_t launches = 0;
  std::string ending;  // "finished", "failed" or "interrupted"; empty if the last launch did not say
  std::string reason;
  std::string slurm_job;
  std::string footprint;  // of the last launch
  std::string resources;  // what `sizes` were found with
  Sizes sizes;
  std::int64_t given_global_batch = 0;  // to the last launch that had one
  std::int64_t global_batch = 0;        // of the last attempt
  std::vector<AttemptRecord> attempts;
  std::string last_cause;  // of the newest death or resize
  std::string last_decision;

  // As a trainer reports them; 0 for a script.
  std::int64_t step = 0;
  std::int64_t highest_step = 0;
  std::int64_t last_step = 0;
  std::optional<double> best_valid_loss;
  Progress progress;

  std::int64_t checkpoint_step = 0;
  std::vector<protocol::Snapshot> snapshots;   // the newest few of the one history
  std::int64_t requeues_without_progress = 0;  // in a row

  std::int64_t world_size() const { return attempts.empty() ? 0 : attempts.back().world_size; }
  std::int64_t saved_step() const {
    return std::max(checkpoint_step, snapshots.empty() ? 0 : snapshots.back().step);
  }
  // All that have held snapshots, unless one of those is newer than the checkpoint.
  std::vector<std::string> spent_snapshot_folders() const;

 private:
  struct Milestone {
    double time;
    std::int64_t step;
  };

  void take(const event::Launch& launch, double time);
  void take(const event::Attempt& attempt, double time);
  void take(const event::Ready& ready, double time);
  void take(const event::Step& done, double time);
  void take(const event::Resize& resize, double time);
  void take(const event::Snapshot& snapshot, double time);
  void take(const event::Checkpoint& checkpoint, double time);
  void take(const event::Validation& validation, double time);
  void take(const event::Usage& usage, double time);
  void take(const event::Note& /*note*/, double /*time*/) {}
  void take(const event::Death& death, double time);
  void take(const event::End& end, double time);
  void reach(std::int64_t reached, double time);

  std::int64_t steps_per_epoch_ = 0;
  std::optional<Milestone> pace_start_;
  std::set<std::string> snapshot_folders_;
};

}  // namespace rebatch
