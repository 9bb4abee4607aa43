#pragma once

#include <thread>

#include "trainers/engine/channel.h"
#include "trainers/engine/fault.h"
#include "trainers/engine/state.h"
#include "trainers/engine/storage/folders.h"
#include "trainers/engine/storage/stamp.h"

namespace rebatch {

// Writes states on a background thread. The copy out of the live state runs there too, beside the next
// step's forward and backward, which only read it. One rank of each node has a Saver; rank 0's does it all.
class Saver {
 public:
  Saver(TrainingState& state, Device& device, Channel& channel, const Job& job, Stamp stamp, bool leads);

  // These return at once, and save the state as it is now.
  void snapshot();
  void checkpoint();
  // Returns whether this is the least loss so far, and then keeps the weights.
  bool keep_if_best(double valid_loss);

  // The state may change only after this.
  void wait_for_copies();
  // Waits for all writes. Returns the step of the newest checkpoint written.
  std::int64_t flush();
  // Throws Fault unless the state as it is now is in a checkpoint, and the best weights are written.
  void require_checkpoint();

  bool checkpoint_is_due() const;
  bool snapshot_is_due() const;

 private:
  using Clock = std::chrono::steady_clock;
  enum class Kind { kSnapshot, kCheckpoint, kBest };

  struct Task {
    Kind kind;
    Stamp stamp;
    std::function<void()> copy;
  };

  void enqueue(Kind kind, std::optional<double> valid_loss = std::nullopt);
  void work(const std::stop_token& stop);
  void perform(const Task& task);
  fs::path write(const Task& task);
  void write_file(const fs::path& path, const std::vector<StoredTensor>& tensors, const Stamp& stamp,
                  Sync sync);
  void report(Kind kind, std::int64_t step, const std::exception& error);
  void read_best();
  void write_best(const std::vector<StoredTensor>& weights, const Stamp& stamp);
  void retry_best();

  TrainingState& state_;
  Device& device_;
  Channel& channel_;
  const Job& job_;
  Stamp stamp_;
  Checkpoints checkpoints_;
  std::optional<Snapshots> snapshots_;

  // The background thread's own.
  std::optional<std::int64_t> last_snapshot_step_;
  std::int64_t best_step_ = 0;
  std::optional<double> written_best_loss_;
  std::optional<Stamp> unwritten_best_;
  bool snapshots_fail_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Task> tasks_;  // the first is under way
  int copies_pending_ = 0;
  double stall_ = 0;  // since the last report
  double snapshot_cost_;
  Clock::time_point last_save_ = Clock::now();
  Clock::time_point last_checkpoint_ = Clock::now();
  std::int64_t checkpoint_step_ = 0;
  std::optional<double> best_loss_;
  std::optional<Fault> checkpoint_fault_;
  std::optional<Fault> best_fault_;

  std::jthread thread_;
};

}  // namespace rebatch
