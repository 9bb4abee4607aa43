#include "launcher/coordinator/attempt.h"

#include <fmt/format.h>

#include <csignal>

#include "common/clock.h"
#include "launcher/agent/exact_text.h"
#include "launcher/run_folder/logs.h"

namespace rebatch {
namespace {

constexpr auto kTick = std::chrono::milliseconds(200);
// For the rank that has the reason, when the first to speak only reports a dead peer.
constexpr double kWaitForCause = 1;
// For killed workers to give their memory back.
constexpr double kWaitForExits = 30;

}  // namespace

Attempt::Attempt(Launch& launch, Step& step, AttemptPlan plan)
    : launch_(launch), step_(step), plan_(std::move(plan)), meter_(launch.job, plan_.batch.world) {
  evidence_.ranks.resize(plan_.batch.world);
}

double Attempt::now() const { return seconds_since(start_); }

std::optional<double> Attempt::seconds_left() const {
  return time_limit_ ? std::optional(*time_limit_ - now()) : std::nullopt;
}

bool Attempt::run() {
  const auto disturbed = [&] { return in_trouble() || launch_.interruption; };
  step_.mute(false);
  serve_until([&] { return step_.has_all_agents() || disturbed(); }, std::nullopt);
  if (disturbed()) return false;
  plan_.master_address = plan_.nodes == 1 ? "127.0.0.1" : step_.places().front().agent.host;
  launch_.hub.send(0, encode(agent::FindPort{plan_.number}));
  serve_until([&] { return plan_.master_port != 0 || disturbed(); }, std::nullopt);
  if (disturbed()) return false;

  start_workers();
  serve_until([&] { return is_over() || disturbed(); }, std::nullopt);
  if (!is_over()) let_workers_save();
  const auto knows_cause = [&] {
    return evidence_.order.empty() || !std::all_of(evidence_.order.begin(), evidence_.order.end(),
                                                   [&](auto rank) { return is_echo(evidence_.ranks[rank]); });
  };
  if (!knows_cause()) serve_until(knows_cause, kWaitForCause);

  evidence_.seconds = now();
  const bool finished = finish();
  record_usage();
  return finished;
}

void Attempt::start_workers() {
  for (const RankPlace& place : step_.places()) {
    const std::int64_t rank = place.agent.rank;
    agent::Start start{.environment = rank_environment(plan_, place),
                       .log = rank_log(launch_.journal.folder(), plan_.number, rank),
                       .stop_by = launch_.stop_rules.by,
                       .checkpoints = launch_.stop_rules.checkpoints,
                       .watch_memory = meter_.enforces_limit(place),
                       .run_folder = launch_.journal.folder(),
                       .grace = launch_.job.grace,
                       .on_end = launch_.job.on_end.value_or(""),
                       .hook_timeout = launch_.job.hook_timeout};
    const auto greeting = launch_.workload.prepare(start, plan_, place, launch_.journal.history());
    launch_.hub.send(rank, agent::widen_bytes(encode(start)));
    if (greeting) launch_.hub.send(rank, *greeting);

    evidence_.ranks[rank].host = place.agent.host;
    evidence_.ranks[rank].local_rank = place.local_rank;
    meter_.add_rank(place);
  }
  on_started();
}

void Attempt::kill_workers(double patience) {
  watchdog_.reset();
  send_to_all(encode(agent::Kill{SIGKILL, patience}));
  // The agent of a hung rank may be what hangs.
  const double wait = is_hung() ? kWaitForCause : kWaitForExits;
  const double sent = now();
  serve_until([&] { return all_gone() || now() > std::max(sent, last_saving_ + kWaitForCause) + wait; },
              std::nullopt);
  if (all_gone()) return;
  for (RankEvidence& rank : evidence_.ranks) rank.lost = !rank.exit;
}

const Death& Attempt::death() {
  if (!death_) death_ = first_cause(evidence_);
  return *death_;
}

void Attempt::send_to_all(const Json& message) {
  for (std::int64_t rank = 0; rank < plan_.batch.world; ++rank) launch_.hub.send(rank, message);
}

bool Attempt::serve_until(const std::function<bool()>& done, std::optional<double> seconds) {
  const double start = now();
  while (!done()) {
    if (seconds && now() - start > *seconds) return false;
    serve(launch_.hub.next(kTick));
    check_clocks();
  }
  return true;
}

void Attempt::serve(const Event& event) {
  if (const auto* from = std::get_if<FromAgent>(&event)) {
    on_message(from->rank, from->message);
  } else if (const auto* lost = std::get_if<AgentLost>(&event)) {
    if (!is_gone(lost->rank)) ++gone_;
    evidence_.ranks[lost->rank].host = step_.places()[lost->rank].agent.host;
    evidence_.ranks[lost->rank].lost = true;
    on_trouble(lost->rank);
  } else if (const auto* output = std::get_if<StepOutput>(&event)) {
    step_.take_output(output->bytes);
  } else if (const auto* signal = std::get_if<Signal>(&event)) {
    if (signal->number == SIGCHLD) evidence_.step_status = step_.poll();
    launch_.take_signal(signal->number);
  }
}

void Attempt::on_message(std::int64_t rank, const Json& message) {
  if (const auto usage = decode<agent::Usage>(message)) {
    on_usage(rank, *usage);
  } else if (const auto port = decode<agent::Port>(message)) {
    plan_.master_port = port->number;
  } else if (auto hello = decode<agent::Hello>(message)) {
    step_.add_agent(std::move(*hello));
  } else if (auto exit = decode<agent::Exited>(message)) {
    if (!is_gone(rank)) ++gone_;
    if (!exit->ordered && is_trouble(*exit)) on_trouble(rank);
    evidence_.ranks[rank].exit = std::move(exit);
  } else if (const auto saving = decode<agent::Saving>(message)) {
    if (std::exchange(last_saving_, now()) == 0)
      launch_.console.say(fmt::format("waiting for rank {} to finish writing {}", rank, saving->file));
  } else if (const auto signalled = decode<agent::Signalled>(message)) {
    const int signal = signalled->signal;
    if (signal == SIGUSR1 || signal == SIGUSR2 || signalled->ends_job || step_.has_followers())
      launch_.take_signal(signal);
  } else {
    on_other_message(rank, message);
  }
}

void Attempt::on_trouble(std::int64_t rank) {
  if (std::find(evidence_.order.begin(), evidence_.order.end(), rank) == evidence_.order.end())
    evidence_.order.push_back(rank);
}

void Attempt::on_usage(std::int64_t rank, const agent::Usage& usage) {
  const RankPlace& place = step_.places()[rank];
  RankEvidence& evidence = evidence_.ranks[rank];
  const Bytes held = usage.held;
  if (held > evidence.peak_memory)
    std::tie(evidence.peak_memory, evidence.largest_at_peak) = std::pair(held, usage.largest);
  if (!in_trouble()) on_output(rank, usage);
  const Bytes on_node = meter_.take_memory(place, held);
  if (!meter_.enforces_limit(place) || on_node <= *launch_.job.host_memory || in_trouble() || is_over())
    return;
  evidence_.observed =
      Death{Cause::kHostOom,
            fmt::format("the workers on {} held {}, over their limit of {}", place.agent.host,
                        format_size(on_node), format_size(*launch_.job.host_memory)),
            rank, evidence_.ranks[rank].phase};
}

void Attempt::record_usage() {
  if (const auto usage = meter_.next_event(now())) launch_.journal.append(*usage);
}

void Attempt::watch_time_limit() {
  if (time_limit_ || !launch_.workload.heeds_warning(0)) return;
  const auto left = launch_.time_limit.is_near(seconds_to_stop());
  if (!left) return;
  constexpr double kForTheRequeue = 10;
  time_limit_ = now() + *left;
  last_moment_ = *time_limit_ - std::min(kForTheRequeue, *left / 2);
  launch_.interrupt(Interruption{0, true});
}

void Attempt::check_clocks() {
  constexpr double kOwnStall = 2;
  const double gap = now() - last_check_;
  if (gap < std::chrono::duration<double>(kTick).count()) return;
  last_check_ = now();
  launch_.journal.flush();
  // A warning may come before the limit is near, and the limit still bounds the time to save.
  if (launch_.interruption && launch_.interruption->requeue) watch_time_limit();
  if (in_trouble() || launch_.interruption) return;
  step_.check_followers();
  if (meter_.is_due(now())) record_usage();

  on_tick();
  watch_time_limit();
  if (!watchdog_) return;
  if (gap > kOwnStall) watchdog_->excuse(now());
  if (const auto hang = watchdog_->check(last_check_)) evidence_.observed = describe_hang(*hang);
}

}  // namespace rebatch
