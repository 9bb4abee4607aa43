#include "trainers/engine/storage/saver.h"

#include <ATen/Parallel.h>

#include <ctime>

#include "common/clock.h"
#include "common/error.h"
#include "trainers/engine/error_text.h"

namespace rebatch {
namespace {

// Of the training time. The promise is 2%; the rest is for the kernel's own work, which is not measured.
constexpr double kSnapshotBudget = 0.0125;
// Until a snapshot has been timed.
constexpr double kGuessedBytesPerSecond = 2e9;

double thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

Saver::Saver(TrainingState& state, Device& device, Channel& channel, const Job& job, Stamp stamp, bool leads)
    : state_(state),
      device_(device),
      channel_(channel),
      job_(job),
      stamp_(std::move(stamp)),
      checkpoints_(job.dir),
      snapshot_cost_(static_cast<double>(state.values().nbytes()) / kGuessedBytesPerSecond) {
  // Only a coordinator can name a snapshot to resume from.
  if (channel.launched() && job.snapshot_interval > 0) {
    if (const auto scratch = find_scratch(job.scratch)) {
      snapshots_.emplace(*scratch, stamp_.run_id);
    } else if (leads) {
      channel.note(
          "no local disk for snapshots, so a kill costs all since the last checkpoint; set run.scratch");
    }
  }
  if (leads) {
    checkpoints_.sweep();
    read_best();
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

void Saver::read_best() {
  if (!fs::exists(checkpoints_.best_weights())) return;
  try {
    const SafetensorsFile file(checkpoints_.best_weights());
    const Stamp best = Stamp::of(file);
    best_step_ = best.step;
    file.verify();
    if (!differing_key(best.identity, stamp_.identity)) written_best_loss_ = best_loss_ = best.valid_loss;
  } catch (const DamagedFile& error) {
    channel_.note(fmt::format("{}; the next validation replaces it", error.what()));
  }
}

void Saver::snapshot() {
  if (snapshots_) enqueue(Kind::kSnapshot);
}

void Saver::checkpoint() { enqueue(Kind::kCheckpoint); }

bool Saver::keep_if_best(double valid_loss) {
  {
    const std::lock_guard lock(mutex_);
    if (!std::isfinite(valid_loss) || (best_loss_ && valid_loss >= *best_loss_)) return false;
    best_loss_ = valid_loss;
  }
  enqueue(Kind::kBest, valid_loss);
  return true;
}

void Saver::enqueue(Kind kind, std::optional<double> valid_loss) {
  const auto start = Clock::now();
  const std::lock_guard lock(mutex_);
  // A slow disk may delay a checkpoint's step, and never a snapshot's.
  if (kind == Kind::kSnapshot && !tasks_.empty()) return;
  const auto is_this_checkpoint = [&](const Task& task) {
    return task.kind == kind && task.stamp.step == state_.step();
  };
  if (kind == Kind::kCheckpoint &&
      (checkpoint_step_ == state_.step() || std::any_of(tasks_.begin(), tasks_.end(), is_this_checkpoint))) {
    return;
  }
  Task task{kind, stamp_, device_.prepare_copy(state_.staging(), state_.values())};
  task.stamp.step = state_.step();
  task.stamp.valid_loss = valid_loss;
  tasks_.push_back(std::move(task));
  ++copies_pending_;
  if (kind != Kind::kBest) last_save_ = Clock::now();
  if (kind == Kind::kCheckpoint) last_checkpoint_ = last_save_;
  changed_.notify_all();
  stall_ += seconds_since(start);
}

void Saver::wait_for_copies() {
  std::unique_lock lock(mutex_);
  if (copies_pending_ == 0) return;
  const auto start = Clock::now();
  changed_.wait(lock, [&] { return copies_pending_ == 0; });
  stall_ += seconds_since(start);
}

std::int64_t Saver::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tasks_.empty(); });
  return checkpoint_step_;
}

void Saver::require_checkpoint() {
  flush();
  checkpoint();
  if (flush() != state_.step()) throw checkpoint_fault_.value();
  // The background thread is idle.
  retry_best();
  if (unwritten_best_) throw best_fault_.value();
}

bool Saver::checkpoint_is_due() const {
  const std::lock_guard lock(mutex_);
  return tasks_.empty() && seconds_since(last_checkpoint_) >= job_.checkpoint_interval;
}

bool Saver::snapshot_is_due() const {
  const std::lock_guard lock(mutex_);
  // Beside a GPU the writer takes one of several cores that mostly wait.
  const double cost = snapshot_cost_ / (device_.id().is_cpu() ? 1 : at::get_num_threads());
  return snapshots_ && tasks_.empty() &&
         seconds_since(last_save_) >= std::max(job_.snapshot_interval, cost / kSnapshotBudget);
}

void Saver::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
    const Task& task = tasks_.front();
    lock.unlock();
    perform(task);
    lock.lock();
    tasks_.pop_front();
    changed_.notify_all();
  }
}

void Saver::perform(const Task& task) {
  const auto start = Clock::now();
  const double cpu_before = thread_cpu_seconds();
  const auto copied = [&] {
    const std::lock_guard lock(mutex_);
    --copies_pending_;
    changed_.notify_all();
  };
  bool copying = true;
  try {
    task.copy();
    copying = false;
    copied();
    const fs::path path = write(task);
    if (task.kind == Kind::kBest) return;

    std::unique_lock lock(mutex_);
    const double stall = std::exchange(stall_, 0);
    if (task.kind == Kind::kSnapshot) snapshot_cost_ = thread_cpu_seconds() - cpu_before + stall;
    if (task.kind == Kind::kCheckpoint) checkpoint_step_ = task.stamp.step;
    lock.unlock();
    channel_.send(
        protocol::Saved{task.kind == Kind::kCheckpoint, path, task.stamp.step, seconds_since(start), stall});
  } catch (const std::exception& error) {
    if (copying) copied();
    report(task.kind, task.stamp.step, error);
  }
  if (task.kind == Kind::kCheckpoint) retry_best();
}

// Each file appears whole or not at all, and an old one goes only after a newer one is in place.
fs::path Saver::write(const Task& task) {
  const Stamp& stamp = task.stamp;
  if (task.kind == Kind::kBest) {
    write_best(state_.staged_weights(), stamp);
    return checkpoints_.best_weights();
  }
  if (task.kind == Kind::kSnapshot) {
    fs::path path = snapshots_->prepare(stamp.attempt, stamp.step);
    write_file(path, state_.staged_state(), stamp, Sync::kNo);
    // The coordinator may not have heard of the new one by the time of a kill.
    snapshots_->prune(stamp.attempt, std::exchange(last_snapshot_step_, stamp.step).value_or(stamp.step));
    snapshots_fail_ = false;
    return path;
  }
  channel_.confirm(stamp.step);
  fs::create_directories(checkpoints_.folder());
  write_file(checkpoints_.path(stamp.step), state_.staged_state(), stamp, Sync::kYes);
  checkpoints_.prune(job_.keep_checkpoints, best_step_);
  write_file(checkpoints_.newest_weights(), state_.staged_weights(), stamp, Sync::kYes);
  return checkpoints_.path(stamp.step);
}

// The checkpoint of that step stays from now on, so a write that fails can be made from it later.
void Saver::write_best(const std::vector<StoredTensor>& weights, const Stamp& stamp) {
  best_step_ = stamp.step;
  unwritten_best_ = stamp;
  write_file(checkpoints_.best_weights(), weights, stamp, Sync::kYes);
  written_best_loss_ = stamp.valid_loss;
  unwritten_best_.reset();
}

void Saver::retry_best() {
  if (!unwritten_best_) return;
  const Stamp stamp = *unwritten_best_;
  if (!fs::exists(checkpoints_.path(stamp.step))) {
    // Those weights are gone, so later ones have only the file's to beat.
    unwritten_best_.reset();
    const std::lock_guard lock(mutex_);
    if (best_loss_ == stamp.valid_loss) best_loss_ = written_best_loss_;
    return;
  }
  try {
    const SafetensorsFile file(checkpoints_.path(stamp.step));
    file.verify();
    write_best(weights_of_state(file), stamp);
  } catch (const std::exception& error) {
    report(Kind::kBest, stamp.step, error);
  }
}

void Saver::write_file(const fs::path& path, const std::vector<StoredTensor>& tensors, const Stamp& stamp,
                       Sync sync) {
  AtomicFile file(path);
  // Snapshots are frequent, and most are never read.
  if (sync == Sync::kNo) file.bypass_cache();
  write_safetensors(file, tensors, stamp.metadata(), [&] { channel_.worked(); });
  file.commit(sync);
}

void Saver::report(Kind kind, std::int64_t step, const std::exception& error) {
  if (kind == Kind::kSnapshot && std::exchange(snapshots_fail_, true)) return;
  const char* what = kind == Kind::kSnapshot ? "snapshot"
                     : kind == Kind::kBest   ? "best weights"
                                             : "checkpoint";
  channel_.note(
      fmt::format("no {} of step {}: {}. The last good one is kept", what, step, first_line(error)));
  if (kind == Kind::kSnapshot) return;
  const std::lock_guard lock(mutex_);
  (kind == Kind::kBest ? best_fault_ : checkpoint_fault_)
      .emplace(is_disk_full(error) ? Cause::kDiskFull : Cause::kProgramError, error_text(error), true);
}

}  // namespace rebatch
