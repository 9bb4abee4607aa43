#include "launcher/coordinator/ending.h"

#include <csignal>

#include "common/error.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/run_folder/submission.h"
#include "launcher/slurm/plugin.h"
#include "launcher/slurm/requeue.h"

namespace rebatch {
namespace {

// A job that ends by itself during a preemption's grace time counts as failed, and is not requeued.
void await_preemption(Launch& launch, StepKeeper& steps) {
  JobFields job = launch.allocation->fields().value_or(JobFields());
  if (job["JobState"] != "RUNNING" || job["PreemptTime"].empty() || job["PreemptTime"] == "None") return;
  launch.console.say("the job is preempted; waiting for Slurm to end it");
  for (launch.interruption.reset(); !launch.interruption;) steps.pause(60);
}

bool go_back_to_queue(Launch& launch, std::chrono::seconds delay) {
  try {
    const std::string next = requeue(*launch.allocation, delay);
    if (next == launch.allocation->id()) return true;
    launch.console.say(fmt::format("Slurm does not requeue this job, so job {} goes on with the run", next));
    record_submission(launch.job.dir, next);
  } catch (const UserError& error) {
    launch.console.say(fmt::format("{}. The same command goes on from there", error.what()));
    return false;
  } catch (const std::system_error&) {
    // `status` learns of the successor when that starts.
  }
  return true;
}

}  // namespace

Ending Ending::finished(const Launch& launch) {
  const History& history = launch.history();
  if (history.last_step == 0) return {"finished", "finished", 0};
  return {"finished",
          fmt::format("finished at step {}; the results are in {}", history.step, launch.job.dir.string()),
          0};
}

Ending Ending::failed(std::string text, std::string last_words) {
  return {"failed", std::move(text), kFailedStatus, false, {}, std::move(last_words)};
}

Ending Ending::requeued(std::string text, std::chrono::seconds delay) {
  return {"interrupted", std::move(text), kRequeuedStatus, true, delay};
}

Ending Ending::interrupted(const Launch& launch) {
  const Interruption& reason = *launch.interruption;
  std::string text = reason.describe();
  if (launch.history().last_step > 0)
    text += fmt::format("; the newest checkpoint is of step {}", launch.history().checkpoint_step);
  if (reason.requeue && launch.allocation) return requeued(text);
  if (launch.workload.can_resume()) text += ". The same command goes on from there";
  return {"interrupted", text, 128 + reason.signal};
}

std::optional<Ending> Ending::refused(const AttemptEvidence& evidence) {
  if (const auto refusal = find_plugin_report(evidence.step_output, PluginReport::Kind::kRefused))
    return failed(refusal->text);
  if (const auto busy = find_plugin_report(evidence.step_output, PluginReport::Kind::kBusy))
    return requeued(busy->text, busy_gpus_delay());
  return std::nullopt;
}

Ending conclude(Launch& launch, StepKeeper& steps, Ending ending, bool progress) {
  const bool waits_for_gpus = ending.delay.count() > 0;
  if (ending.requeue && !waits_for_gpus &&
      !may_requeue(progress, launch.history().requeues_without_progress)) {
    ending = Ending::failed(
        ending.text +
        ". Two allocations in a row brought no checkpoint, so there is no third; ask for more time");
  }
  launch.journal.append(event::End{ending.state, ending.text, ending.requeue && !waits_for_gpus, progress});
  launch.journal.sync();
  launch.console.say(ending.text + (ending.requeue ? "; going back to the queue" : ""));
  launch.console.quote(ending.last_words);
  if (!launch.allocation) return ending;
  if (ending.state == "interrupted") keep_job_output(*launch.allocation, launch.job.dir / "logs");
  if (ending.status == 128 + SIGTERM) await_preemption(launch, steps);
  if (ending.requeue) ending.requeue = go_back_to_queue(launch, ending.delay);
  return ending;
}

}  // namespace rebatch
