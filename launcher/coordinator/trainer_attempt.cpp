#include "launcher/coordinator/trainer_attempt.h"

#include <fmt/format.h>

namespace rebatch {

void TrainerAttempt::on_started() {
  for (RankEvidence& rank : evidence_.ranks) rank.phase = protocol::kStarting;
  watchdog_.emplace(plan_.batch.world, launch_.job.hang_timeout, now());
}

void TrainerAttempt::on_other_message(std::int64_t rank, const Json& message) {
  RankEvidence& evidence = evidence_.ranks[rank];
  if (const auto pulse = decode<protocol::Pulse>(message)) {
    evidence.phase = pulse->phase;
    if (watchdog_) watchdog_->pulse(rank, *pulse, now());
  } else if (auto failure = decode<protocol::Failure>(message)) {
    if (!evidence.report) evidence.report = std::move(failure);
    on_trouble(rank);
  } else if (const auto ended = decode<protocol::Ended>(message)) {
    ended_ = ended;
  } else if (decode<protocol::Confirm>(message)) {
    launch_.journal.sync();
    launch_.hub.send(rank, message);
  } else if (decode<protocol::Share>(message)) {
    send_to_all(message);
  } else {
    launch_.recorder.record(rank, message);
    launch_.hooks.notice_size(launch_.history());
  }
}

Death TrainerAttempt::describe_hang(const Watchdog::Hang& hang) const {
  const std::string span = format_duration(hang.seconds);
  if (hang.rank < 0) return {Cause::kHang, fmt::format("every rank has waited for the others for {}", span)};
  return {Cause::kHang,
          fmt::format("{} has {} for {}", name_rank(hang.rank, evidence_.ranks[hang.rank].host),
                      hang.silent ? "not answered" : "kept the others waiting", span),
          hang.rank};
}

double TrainerAttempt::seconds_to_stop() const {
  return 4 * (launch_.recorder.step_seconds() + launch_.recorder.checkpoint_seconds());
}

// Rank 0 saves if it was asked to stop, or if a worker lives to say what is wrong. After a kill the restart
// comes first, and the snapshot bounds the loss.
void TrainerAttempt::let_workers_save() {
  const auto saved = [&] { return is_over() || is_gone(0); };
  const double grace = launch_.job.grace;
  if (launch_.interruption && launch_.interruption->requeue && !in_trouble()) {
    send_to_all(encode(protocol::Stop{false}));
    serve_until([&] { return saved() || in_trouble() || !launch_.interruption->requeue; },
                seconds_left().value_or(grace) / 2);
  }
  const auto has_own_report = [](const RankEvidence& rank) { return rank.report && !is_echo(rank); };
  if (launch_.interruption || std::any_of(evidence_.ranks.begin(), evidence_.ranks.end(), has_own_report) ||
      (is_hung() && evidence_.observed->rank != 0)) {
    launch_.hub.send(0, encode(protocol::Stop{true}));
    serve_until(saved, grace);
  }
}

bool TrainerAttempt::finish() {
  const bool finished = ended_ && ended_->finished;
  // Under PMIx the agents may die with their workers, so this cannot wait for the launch's end.
  if (ended_ && (finished || launch_.interruption))
    send_to_all(encode(agent::Discard{launch_.history().spent_snapshot_folders()}));
  step_.mute(true);
  kill_workers(0);
  return finished;
}

}  // namespace rebatch
