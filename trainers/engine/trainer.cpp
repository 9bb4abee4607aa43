#include "trainers/engine/trainer.h"

#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include <set>

#include "common/clock.h"
#include "trainers/engine/loader.h"
#include "trainers/engine/storage/restore.h"

namespace rebatch {

Trainer::Trainer(const TrainingJob& job, const protocol::Assignment& assignment, const Placement& placement,
                 Device& device, Channel& channel)
    : job_(job),
      assignment_(assignment),
      device_(device),
      channel_(channel),
      data_(job.open_data(channel.launched() ? Scan::kTrustIndex : Scan::kVerify)),
      sampler_(job.sampler(data_)),
      last_step_(job.last_step(data_)),
      team_(placement, device, channel),
      model_(job.recipe->model()),
      state_(*model_, device, job.adam, placement.local_rank == 0),
      passes_(device, channel, job.bf16()),
      stepper_(*model_, state_, team_, device, passes_, channel, job.job, assignment),
      validator_(*model_, team_, passes_, channel, assignment.eval_batch) {}

bool Trainer::run() {
  start();
  // The attempt before may have died between an epoch's last step and the end of its validation.
  if (at_end_of_epoch()) end_epoch();

  step_start_ = std::chrono::steady_clock::now();
  bool stopped = false;
  while (state_.step() < last_step_ && !stopped) {
    const Requests requests = step(share_);
    stopped = requests.stop && state_.step() < last_step_;
    if (stopped) break;
    if (at_end_of_epoch()) {
      end_epoch();
    } else if (requests.checkpoint) {
      if (team_.leads()) saver_->checkpoint();
    } else if (requests.snapshot && saver_) {
      saver_->snapshot();
    }
    advance_examples();
  }
  if (team_.leads()) saver_->require_checkpoint();
  return !stopped;
}

void Trainer::start() {
  const Placement& placement = team_.placement();
  const Json identity = job_.identity(data_);
  if (team_.leads() && !channel_.launched()) job_.match_checkpoint(data_);
  const std::string source = restore(state_, team_, channel_, job_, assignment_, identity);
  if (placement.local_rank == 0) {
    saver_.emplace(state_, device_, channel_, job_.job,
                   Stamp{assignment_.run_id, assignment_.attempt, 0, identity}, team_.leads());
  }
  // The budget must see two steps' examples, which is what a rank holds from here on.
  next_share_ = load_share(state_.step() + 1);
  advance_examples();
  next_share_.wait();
  // No rank may start to fill the node's memory before all have seen what is free.
  device_.release();
  device_.measure();
  team_.min(0);
  channel_.enter(protocol::kTraining);
  if (!team_.leads()) return;

  const int cores = at::get_num_threads();
  channel_.send(protocol::Ready{fmt::format("{}, {} core{} per rank, {}, {}", device_.name(), cores,
                                            cores == 1 ? "" : "s", job_.precision, team_.transport()),
                                source, state_.step(), last_step_, sampler_.steps_per_epoch()});
  channel_.set_last_save([this] { return last_save(); });
}

Requests Trainer::step(Batch share) {
  const std::int64_t step = state_.step() + 1;
  const Gradient gradient = finite_gradient(share, step);

  const std::lock_guard lock(state_mutex_);
  if (saver_) saver_->wait_for_copies();
  torn_ = true;
  state_.update();
  torn_ = false;
  if (team_.leads()) {
    channel_.send(protocol::StepDone{step, sampler_.epoch_of(step), gradient.loss, gradient.norm,
                                     sampler_.batch_size(step), gradient.micro_batch,
                                     seconds_since(step_start_), device_.held(), device_.limit()});
  }
  step_start_ = std::chrono::steady_clock::now();
  return gradient.requests;
}

Gradient Trainer::finite_gradient(Batch share, std::int64_t step) {
  const auto requests = [&] {
    return Requests{channel_.asked_to_stop_after_step(), team_.leads() && saver_->checkpoint_is_due(),
                    team_.leads() && saver_->snapshot_is_due()};
  };
  // A second try tells a passing fault in the hardware from one in the data or the model.
  for (int tries = 0; tries < 2; ++tries) {
    const Gradient gradient = stepper_.compute(share, sampler_.batch_size(step), requests);
    if (gradient.is_finite()) return gradient;
    if (tries == 0 && team_.leads()) {
      channel_.note(
          fmt::format("the loss or gradient of step {} is not finite; trying the step once more", step));
    }
  }
  if (!team_.leads()) Channel::linger();
  throw Fault(
      Cause::kProgramError,
      fmt::format(
          "the loss or gradient of step {} is not finite, twice; the weights are those of step {}. {}", step,
          step - 1, describe_examples(step)),
      true);
}

std::string Trainer::describe_examples(std::int64_t step) const {
  std::set<std::string> files;
  for (std::int64_t position = 0; position < sampler_.batch_size(step); ++position) {
    files.insert(data_.training->describe(sampler_.example(step, position)));
  }
  return fmt::format(
      "Lower train.learning_rate, use train.precision = \"fp32\", or look at the step's files:\n{}",
      fmt::join(files, "\n"));
}

std::future<std::vector<Example>> Trainer::load_share(std::int64_t step) const {
  const Placement& placement = team_.placement();
  const std::int64_t examples = step <= last_step_ ? sampler_.batch_size(step) : 0;
  return load_ahead(even_part(examples, job_.job.group, placement.world, placement.rank),
                    [this, step](std::int64_t position) {
                      return data_.training->draw({sampler_, step, position});
                    });
}

void Trainer::advance_examples() {
  share_ = next_share_.get();
  next_share_ = load_share(state_.step() + 2);
}

bool Trainer::at_end_of_epoch() const {
  return state_.step() > 0 &&
         (state_.step() % sampler_.steps_per_epoch() == 0 || state_.step() == last_step_);
}

// The checkpoint comes first, so that a death in validation costs no training.
void Trainer::end_epoch() {
  if (team_.leads()) saver_->checkpoint();
  if (!data_.validation) return;
  channel_.enter(protocol::kValidating);
  const double loss = validator_.mean_loss(*data_.validation);
  if (team_.leads()) {
    const bool best = saver_->keep_if_best(loss);
    // JSON has no such number.
    channel_.send(protocol::Validated{state_.step(), sampler_.epoch_of(state_.step()),
                                      std::isfinite(loss) ? loss : std::numeric_limits<double>::max(), best});
  }
  channel_.enter(protocol::kTraining);
  step_start_ = std::chrono::steady_clock::now();
}

std::int64_t Trainer::last_save() {
  // Never unlocked: no update may follow the last save.
  state_mutex_.lock();
  try {
    if (!torn_) saver_->checkpoint();
  } catch (const std::exception& error) {
    channel_.note(fmt::format("the state cannot be saved: {}", error.what()));
  }
  return saver_->flush();
}

}  // namespace rebatch
