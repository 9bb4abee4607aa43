#include "launcher/run/recorder.h"

#include <fmt/format.h>

namespace rebatch {

void Recorder::record(std::int64_t rank, const Json& message) {
  const History& history = journal_.history();
  if (const auto step = decode<protocol::StepDone>(message)) {
    Json line = *step;
    line["attempt"] = history.attempts.size() - 1;
    journal_.append(std::move(line));
    step_seconds_ = step->seconds;
    console_.progress(*step, history.last_step);
  } else if (const auto state = decode<protocol::Saved>(message)) {
    saved(rank, *state);
  } else if (const auto start = decode<protocol::Ready>(message)) {
    ready(*start);
  } else if (const auto resize = decode<protocol::Resized>(message)) {
    resized(*resize);
  } else if (const auto valid = decode<protocol::Validated>(message)) {
    journal_.append({{"event", "validation"},
                     {"at_step", valid->step},
                     {"epoch", valid->epoch},
                     {"valid_loss", valid->loss},
                     {"best", valid->best}});
    console_.say(fmt::format("epoch {}: validation loss {:.5g}{}", valid->epoch, valid->loss,
                             valid->best ? ", the best so far" : ""));
  } else if (const auto note = decode<protocol::Note>(message)) {
    journal_.append({{"event", "note"}, {"rank", rank}, {"text", note->text}});
    console_.say(note->text);
  }
}

void Recorder::ready(const protocol::Ready& ready) {
  journal_.append({{"event", "ready"},
                   {"at_step", ready.step},
                   {"source", ready.source},
                   {"last_step", ready.last_step},
                   {"steps_per_epoch", ready.steps_per_epoch},
                   {"setup", ready.setup}});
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
  journal_.append({{"event", "resize"},
                   {"micro_batch", resized.to},
                   {"was", resized.from},
                   {"cause", resized.cause.empty() ? Json() : Json(resized.cause)},
                   {"text", text}});
  console_.say(text);
}

void Recorder::saved(std::int64_t rank, const protocol::Saved& saved) {
  const History& history = journal_.history();
  // Each node writes the same snapshot.
  const auto is_same = [&](const protocol::Snapshot& known) { return known.path == saved.path; };
  if (!saved.durable && std::any_of(history.snapshots.begin(), history.snapshots.end(), is_same)) return;
  if (saved.durable) checkpoint_seconds_ = saved.seconds;
  journal_.append(
      {{"event", saved.durable ? "checkpoint" : "snapshot"},
       {"at_step", saved.step},
       {"path",
        saved.durable ? fs::path(saved.path).lexically_relative(journal_.folder()).string() : saved.path},
       {"rank", rank},
       {"write_seconds", saved.seconds},
       {"stall_seconds", saved.stall}});
}

}  // namespace rebatch
