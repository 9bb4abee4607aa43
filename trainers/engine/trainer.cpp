#include "trainers/engine/trainer.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <fmt/ranges.h>

#include <set>

#include "common/clock.h"
#include "trainers/engine/error_text.h"
#include "trainers/engine/gpu_check/first_use.h"
#include "trainers/engine/storage/restore.h"
#include "trainers/engine/upload.h"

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
      validator_(passes_, channel, sampler_, placement.rank, assignment.eval_batch,
                 {"validation", "use a smaller model"}),
      loader_(
          std::min<std::int64_t>(device.id().is_cpu() ? 8 : 32, steps_ahead() * positions_in(1).count + 1)) {
  if (team_.leads() && data_.samples)
    samples_.emplace(job, data_, *model_, passes_, channel, assignment.eval_batch);
}

bool Trainer::run() {
  start();
  // The attempt before may have died between an epoch's last step and the end of its validation or samples.
  if (at_end_of_epoch()) end_epoch();
  if (samples_ && !samples_->has(state_.step())) sample_if_due();

  step_start_ = std::chrono::steady_clock::now();
  bool stopped = false;
  while (state_.step() < last_step_ && !stopped) {
    const Requests requests = step();
    stopped = requests.stop && state_.step() < last_step_;
    if (stopped) break;
    if (at_end_of_epoch()) {
      end_epoch();
    } else if (requests.checkpoint) {
      if (team_.leads()) saver_->checkpoint();
    } else if (requests.snapshot && saver_) {
      saver_->snapshot();
    }
    sample_if_due();
    advance_examples();
  }
  if (team_.leads()) saver_->require_checkpoint();
  return !stopped;
}

void Trainer::start() {
  const Placement& placement = team_.placement();
  Json identity = job_.identity(data_);
  if (team_.leads() && !channel_.launched()) job_.match_checkpoint(data_);
  const auto [source, stays_in_fp32] = restore(state_, team_, channel_, job_, assignment_, identity);
  const std::string precision = stays_in_fp32 ? "fp32" : job_.precision;
  identity["train.precision"] = precision;
  if (stays_in_fp32 && team_.leads()) channel_.note(describe_kept_precision(precision, job_.precision));
  if (placement.local_rank == 0) {
    saver_.emplace(state_, device_, channel_, job_.job,
                   Stamp{assignment_.run_id, assignment_.attempt, 0, identity}, team_.leads());
  }
  check_gpu_at_first_use(job_, data_, *model_, state_, device_, team_, channel_);
  device_.state_changed();
  const bool lacks_tf32 = !device_.allow_tf32(job_.allows_tf32() && !stays_in_fp32) && precision == "tf32";
  // The budget must see as many examples as a rank holds from here on.
  for (std::int64_t ahead = 1; ahead <= steps_ahead(); ++ahead) load_share(state_.step() + ahead);
  advance_examples();
  next_shares_.back().wait();
  // No rank may start to fill the node's memory before all have seen what is free.
  device_.release();
  device_.measure();
  team_.min(0);
  channel_.enter(protocol::kTraining);
  if (!team_.leads()) return;

  const int cores = at::get_num_threads();
  channel_.send(protocol::Ready{
      fmt::format("{}, {} core{} per rank, {}, {}", device_.name(), cores, cores == 1 ? "" : "s",
                  lacks_tf32 ? "fp32 for want of TF32" : precision, team_.transport()),
      source, state_.step(), last_step_, sampler_.steps_per_epoch()});
  channel_.set_last_save([this] { return last_save(); });
}

Requests Trainer::step() {
  const auto unless_it_ends = c10::make_scope_exit([&] { gate_.abandon(); });
  device_.begin_step();
  protocol::StepDone done{
      .step = share_.step, .epoch = sampler_.epoch_of(share_.step), .examples = share_.global_examples};
  Requests requests;
  for (std::size_t update = 0; update < state_.updates(); ++update) {
    const Gradient gradient = finite_gradient(update);
    if (update == 0) {
      if (saver_) saver_->wait_for_copies();
      gate_.enter();
    }
    state_.apply(update, gradient.norms);

    done.loss += gradient.loss;
    done.grad_norm = std::sqrt(done.grad_norm * done.grad_norm + gradient.squared_norm());
    done.micro_batch = gradient.micro_batch;
    done.passes += gradient.counts.passes;
    done.recomputed += gradient.counts.recomputed;
    requests = gradient.requests;
  }
  device_.state_changed();
  step_seconds_ = done.seconds = seconds_since(step_start_);
  done.memory = device_.held();
  done.memory_limit = device_.limit();
  // Before a last save can see the step, since no checkpoint may be ahead of the events.
  if (team_.leads()) channel_.send(done);
  gate_.leave();
  device_.end_step();
  step_start_ = std::chrono::steady_clock::now();
  return requests;
}

Gradient Trainer::finite_gradient(std::size_t update) {
  const std::int64_t step = share_.step;
  const auto requests = [&] {
    return Requests{channel_.asked_to_stop_after_step(), team_.leads() && saver_->checkpoint_is_due(),
                    team_.leads() && saver_->snapshot_is_due()};
  };
  // A second try tells a passing fault in the hardware from one in the data or the model.
  for (int tries = 0; tries < 2; ++tries) {
    Gradient gradient = stepper_.compute(share_, update, requests);
    if (gradient.is_finite()) return gradient;
    if (tries == 0 && team_.leads()) {
      channel_.note(
          fmt::format("the loss or gradient of step {} is not finite; trying the step once more", step));
    }
  }
  if (!team_.leads()) Channel::linger();
  throw Fault(
      Cause::kProgramError,
      fmt::format("the loss or gradient of step {} is not finite, twice; the saved weights never saw it. {}",
                  step, describe_examples(step)),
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

Slice Trainer::positions_in(std::int64_t step) const {
  const Placement& placement = team_.placement();
  const std::int64_t examples = step <= last_step_ ? sampler_.batch_size(step) : 0;
  return even_part(examples, job_.job.group, placement.world, placement.rank);
}

void Trainer::load_share(std::int64_t step) {
  const auto read = [this, step](std::int64_t position) {
    return data_.training->draw({sampler_, step, position});
  };
  const auto finish = [this, step](std::vector<Example> examples) {
    Share share{step, sampler_.batch_size(step), std::move(examples),
                draws_at(sampler_, step, positions_in(step))};
    share.sort_groups(*model_, job_.job.group);
    gather_for_upload(share.examples, device_);
    return share;
  };
  next_shares_.push_back(loader_.load(positions_in(step), read, finish));
}

void Trainer::advance_examples() {
  share_ = next_shares_.front().get();
  next_shares_.pop_front();
  load_share(share_.step + std::ssize(next_shares_) + 1);
}

bool Trainer::at_end_of_epoch() const {
  return state_.step() > 0 &&
         (state_.step() % sampler_.steps_per_epoch() == 0 || state_.step() == last_step_);
}

// The checkpoint comes first, so that a death in validation costs no training.
void Trainer::end_epoch() {
  if (team_.leads()) saver_->checkpoint();
  if (data_.validation) validate();
}

void Trainer::validate() {
  channel_.enter(protocol::kValidating);
  const Dataset& data = *data_.validation;
  double sum = 0;
  validator_.run(data, even_part(data.size(), 1, team_.placement().world, team_.placement().rank),
                 [&](Batch batch, const Context& context) {
                   sum += model_->validation_loss(batch, context).item<double>();
                 });
  const double loss = team_.sum(sum) / static_cast<double>(data.size());
  if (team_.leads()) {
    const bool best = job_.kind.keeps_best && saver_->keep_if_best(loss);
    // JSON has no such number.
    channel_.send(protocol::Validated{state_.step(), sampler_.epoch_of(state_.step()),
                                      std::isfinite(loss) ? loss : std::numeric_limits<double>::max(), best});
  }
  channel_.enter(protocol::kTraining);
  step_start_ = std::chrono::steady_clock::now();
}

void Trainer::sample_if_due() {
  if (!samples_ || !samples_->is_due(state_.step())) return;
  samples_->make(state_.step());
  step_start_ = std::chrono::steady_clock::now();
}

std::int64_t Trainer::last_save() {
  // A step that needs a dead rank never ends, and the save must have its part of the grace.
  const std::chrono::duration<double> patience(std::min(2 + 2 * step_seconds_, 1 + job_.job.grace / 2));
  try {
    if (gate_.close(patience)) {
      saver_->checkpoint();
    } else {
      channel_.note("the step under way is only partly applied, so the newest saved state stays");
    }
  } catch (const std::exception& error) {
    channel_.note(fmt::format("the state cannot be saved: {}", first_line(error)));
  }
  return saver_->flush();
}

}  // namespace rebatch
