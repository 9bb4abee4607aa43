#include "launcher/coordinator/script_attempt.h"

#include <fmt/format.h>

#include "launcher/slurm/requeue.h"

namespace rebatch {

void ScriptAttempt::on_started() {
  if (launch_.job.hang_timeout) watchdog_.emplace(plan_.batch.world, launch_.job.hang_timeout, now());
}

void ScriptAttempt::on_tick() {
  if (plan_.master_port != 0 && gone_ == 0) gpu_watch_.tick(now());
}

void ScriptAttempt::on_output(std::int64_t rank, const agent::Usage& usage) {
  if (rank == 0) meter_.take_output(usage.last_line);
  evidence_.ranks[rank].trace.add({now(), usage.held, meter_.printed_step()});
  if (watchdog_) watchdog_->pulse(rank, {"", usage.printed, true}, now());
}

void ScriptAttempt::on_other_message(std::int64_t /*rank*/, const Json& message) {
  if (const auto survey = decode<agent::GpuSurvey>(message)) {
    gpu_watch_.take(*survey, now(), meter_.printed_step());
    meter_.take_gpus(*survey);
  }
}

Death ScriptAttempt::describe_hang(const Watchdog::Hang& hang) const {
  return {Cause::kHang, fmt::format("no rank has printed anything for {}", format_duration(hang.seconds))};
}

// The usual margin has room for a save of a minute.
double ScriptAttempt::seconds_to_stop() const { return std::max(launch_.job.grace - 60, 0.0); }

double ScriptAttempt::patience_for_a_save() const {
  constexpr double kLongestSave = 600;
  constexpr double kForTheRequeue = 5;
  const double wanted = std::max(launch_.job.grace, kLongestSave);
  return seconds_left() ? std::clamp(*seconds_left() - kForTheRequeue, 0.0, wanted) : wanted;
}

void ScriptAttempt::let_workers_save() {
  const auto& reason = launch_.interruption;
  if (!reason) {
    // Between two files of a checkpoint that is a folder, no agent sees that a save is under way.
    serve_until([&] { return all_gone() || is_gone(0) || !launch_.workload.is_saving(); }, launch_.job.grace);
    if (!launch_.stop_rules.passed_on) return;
  }
  const int signal = !reason ? 0 : reason->requeue ? launch_.stop_rules.warning_signal : reason->signal;
  send_to_all(encode(agent::Kill{signal != 0 ? signal : SIGTERM, patience_for_a_save()}));
  // Slurm may kill this process before the script has ended, and then requeue the job.
  if (reason && launch_.allocation) keep_job_output(*launch_.allocation, launch_.job.dir / "logs");
  serve_until([&] { return all_gone() || is_out_of_time(); }, launch_.job.grace);
}

bool ScriptAttempt::finish() {
  bool finished = all_gone() && !in_trouble() && !launch_.interruption;
  // torchrun takes status 0 at its word.
  if (finished && !launch_.stop_rules.passed_on) {
    evidence_.observed = swallowed_oom(evidence_);
    finished = !evidence_.observed;
  }
  // To kill a rank while it writes over its only checkpoint would cost the run.
  kill_workers(patience_for_a_save());
  if (const auto& exit = evidence_.ranks[0].exit) meter_.take_output(exit->output);
  if (!finished) find_gpu_users();
  return finished;
}

void ScriptAttempt::find_gpu_users() {
  if (launch_.interruption || death().cause != Cause::kDeviceOom || !death().rank) return;
  const auto answered = [&] { return !gpu_watch_.is_waiting(); };
  if (!serve_until(answered, GpuWatch::kDriverSeconds)) return;
  gpu_watch_.ask(*death().rank, now());
  serve_until(answered, GpuWatch::kDriverSeconds + 1);
}

}  // namespace rebatch
