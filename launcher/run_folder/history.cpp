#include "launcher/run_folder/history.h"

#include "common/error.h"

namespace rebatch {

History History::read(const fs::path& folder) {
  History history;
  EventReader events(folder, EventReader::kFewestSteps);
  history.catch_up(events);
  return history;
}

void History::catch_up(EventReader& events) {
  events.read([this](const event::Record& record) { apply(record); });
}

std::vector<std::string> History::spent_snapshot_folders() const {
  if (saved_step() > checkpoint_step) return {};
  return {snapshot_folders_.begin(), snapshot_folders_.end()};
}

void History::apply(const event::Record& record) {
  // The other kinds belong to an attempt, whose own line may have been damaged.
  const bool stands_alone = record.as<event::Launch>() != nullptr || record.as<event::Attempt>() != nullptr ||
                            record.as<event::End>() != nullptr;
  if (stands_alone || !attempts.empty())
    std::visit([&](const auto& what) { take(what, record.time.value_or(0)); }, record.what);
}

void History::take(const event::Launch& launch, double /*time*/) {
  if (launch.format > kFormat)
    throw UserError("this run folder was written by a later rebatch; use that one");
  ++launches;
  run_id = launch.run_id;
  slurm_job = launch.slurm_job;
  global_batch = launch.global_batch;
  if (global_batch > 0) given_global_batch = global_batch;
  footprint = launch.footprint;
  ending = reason = last_cause = last_decision = "";
  if (!attempts.empty() && !std::exchange(attempts.back().ended, true)) attempts.back().cause = "killed";
}

void History::take(const event::Attempt& attempt, double time) {
  resources = attempt.resources;
  sizes = attempt.sizes;
  global_batch = attempt.global_batch.value_or(global_batch);
  attempts.push_back({.first_micro_batch = sizes.micro,
                      .micro_batch = sizes.micro,
                      .world_size = attempt.world_size,
                      .from_step = step,
                      .to_step = step,
                      .started = time});
  pace_start_.reset();
}

void History::take(const event::Ready& ready, double time) {
  attempts.back().from_step = step = ready.at_step;
  progress.last_step = last_step = ready.last_step;
  steps_per_epoch_ = ready.steps_per_epoch;
  progress.on_gpu = ready.on_gpu();
  reach(step, time);
  // Whatever lies beyond belongs to a history that has just been given up.
  std::erase_if(snapshots, [&](const auto& snapshot) { return snapshot.step > step; });
  const bool from_checkpoint = ready.source == "checkpoint";
  if (checkpoint_step > step || from_checkpoint) checkpoint_step = from_checkpoint ? step : 0;
}

void History::take(const event::Step& done, double time) {
  step = done.step;
  highest_step = std::max(highest_step, step);
  reach(step, time);
  progress.loss = done.loss;
  progress.recomputes = done.recomputed > 0;
  progress.rank_memory = {done.memory.value_or(0), done.memory_limit.value_or(0)};
}

void History::take(const event::Resize& resize, double time) {
  attempts.back().micro_batch = sizes.micro = resize.micro_batch;
  ++attempts.back().resizes;
  last_cause = resize.cause.value_or("");
  last_decision = resize.text;
  pace_start_ = {time, step};
}

void History::take(const event::Snapshot& snapshot, double /*time*/) {
  constexpr std::size_t kSnapshotsKept = 4;
  snapshot_folders_.insert(snapshot.path.substr(0, snapshot.path.rfind('/')));
  snapshots.push_back({snapshot.path, snapshot.at_step});
  if (snapshots.size() > kSnapshotsKept) snapshots.erase(snapshots.begin());
}

void History::take(const event::Checkpoint& checkpoint, double /*time*/) {
  checkpoint_step = checkpoint.at_step;
}

void History::take(const event::Validation& validation, double /*time*/) {
  if (validation.best) best_valid_loss = validation.valid_loss;
}

void History::take(const event::Usage& usage, double time) {
  progress.host_memory = {usage.host_memory.value_or(0), usage.host_limit.value_or(0)};
  if (usage.gpu_memory) {
    progress.on_gpu = true;
    progress.rank_memory = {*usage.gpu_memory, usage.gpu_limit.value_or(0)};
  }
  if (usage.loss) progress.loss = usage.loss;
  progress.epoch = usage.epoch.value_or(progress.epoch);
  if (!usage.at_step) return;
  progress.last_step = usage.last_step.value_or(0);
  if (!pace_start_)
    attempts.back().from_step = std::max<std::int64_t>(usage.first_step.value_or(*usage.at_step) - 1, 0);
  if (!pace_start_ || *usage.at_step != progress.step) reach(*usage.at_step, time);
}

void History::take(const event::Death& death, double time) {
  AttemptRecord& attempt = attempts.back();
  last_cause = attempt.cause = death.cause;
  last_decision = attempt.text = death.text;
  attempt.rank = death.rank;
  attempt.ended = true;
  attempt.seconds = time - attempt.started;
  if (death.next_sizes.micro > 0) sizes = death.next_sizes;
}

void History::take(const event::End& end, double /*time*/) {
  ending = end.state;
  reason = end.text;
  requeues_without_progress = end.requeue && !end.progress ? requeues_without_progress + 1 : 0;
  if (!attempts.empty()) attempts.back().ended = true;
}

void History::reach(std::int64_t reached, double time) {
  if (!pace_start_ || reached < progress.step) pace_start_ = {time, reached};
  if (reached > pace_start_->step && time > pace_start_->time)
    progress.seconds_per_step = (time - pace_start_->time) / static_cast<double>(reached - pace_start_->step);
  attempts.back().to_step = progress.step = reached;
  progress.time = time;
  if (steps_per_epoch_ > 0) progress.epoch = (reached + steps_per_epoch_ - 1) / steps_per_epoch_;
}

}  // namespace rebatch
