#include "launcher/run_folder/recorder.h"

#include <fmt/format.h>

namespace rebatch {

void Recorder::record(std::int64_t rank, const Json& message) {
  const History& history = journal_.history();
  if (const auto step = decode<protocol::StepDone>(message)) {
    journal_.append(event::Step{.step = step->step,
                                .epoch = step->epoch,
                                .attempt = std::ssize(history.attempts) - 1,
                                .loss = step->loss,
                                .grad_norm = step->grad_norm,
                                .seconds = step->seconds,
                                .examples = step->examples,
                                .micro_batch = step->micro_batch,
                                .memory = step->memory,
                                .memory_limit = step->memory_limit,
                                .passes = step->passes,
                                .recomputed = step->recomputed});
    step_seconds_ = step->seconds;
    console_.progress(*step, history.last_step);
  } else if (const auto state = decode<protocol::Saved>(message)) {
    saved(rank, *state);
  } else if (const auto start = decode<protocol::Ready>(message)) {
    ready(*start);
  } else if (const auto resize = decode<protocol::Resized>(message)) {
    resized(*resize);
  } else if (const auto valid = decode<protocol::Validated>(message)) {
    journal_.append(event::Validation{valid->step, valid->epoch, valid->loss, valid->best});
    console_.say(fmt::format("epoch {}: validation loss {:.5g}{}", valid->epoch, valid->loss,
                             valid->best ? ", the best so far" : ""));
  } else if (const auto note = decode<protocol::Note>(message)) {
    journal_.append(event::Note{note->text, rank});
    console_.say(note->text);
  }
}

void Recorder::ready(const protocol::Ready& ready) {
  journal_.append(
      event::Ready{ready.step, ready.last_step, ready.steps_per_epoch, ready.source, ready.setup});
  const History& history = journal_.history();
  console_.say(fmt::format(
      "world size {} ({}), global batch {}, micro-batch {}{}", history.attempts.back().world_size,
      ready.setup, history.global_batch, history.sizes.micro,
      ready.source.empty() ? ""
                           : fmt::format("; resuming from the {} of step {}", ready.source, ready.step)));
  console_.restart_progress();
}

void Recorder::resized(const protocol::Resized& resized) {
  const std::string text =
      fmt::format("{}; {} micro-batch {} (was {}); the global batch stays {}", resized.reason,
                  resized.cause.empty() ? "growing to" : "redoing the step at", resized.to, resized.from,
                  journal_.history().global_batch);
  const auto cause = resized.cause.empty() ? std::nullopt : std::optional(resized.cause);
  journal_.append(event::Resize{resized.to, resized.from, cause, text});
  console_.say(text);
}

void Recorder::saved(std::int64_t rank, const protocol::Saved& saved) {
  const History& history = journal_.history();
  // Each node writes the same snapshot.
  const auto is_same = [&](const protocol::Snapshot& known) { return known.path == saved.path; };
  if (!saved.durable && std::any_of(history.snapshots.begin(), history.snapshots.end(), is_same)) return;
  event::SavedState state{saved.step, saved.path, rank, saved.seconds, saved.stall};
  if (!saved.durable) return journal_.append(event::Snapshot{state});
  checkpoint_seconds_ = saved.seconds;
  state.path = fs::path(saved.path).lexically_relative(journal_.folder());
  journal_.append(event::Checkpoint{state});
}

}  // namespace rebatch
