#include "spank_plugin/task.h"

#include <fmt/format.h>
#include <sysexits.h>
#include <unistd.h>

#include "common/environment.h"
#include "spank_plugin/text.h"

namespace rebatch::plugin {
namespace {

// Slurm ignores the return value of an optional plugin, so the task ends itself.
[[noreturn]] void refuse_task(const Verdict& verdict, const PluginReport& refusal, bool is_first) {
  if (is_first) {
    verdict.tell(refusal);
    // Tasks that started on other nodes would wait for these.
    if (verdict.step.nodes > 1 && !verdict.step.has_whole_job()) {
      // srun drops output that has not reached it when the step is killed.
      sleep(1);
      kill_step(verdict.step);
    }
  }
  _exit(refusal.kind == PluginReport::Kind::kBusy ? EX_TEMPFAIL : EXIT_FAILURE);
}

bool can_requeue_itself(spank_t spank, const Verdict& verdict) {
  return verdict.step.is_batch() && verdict.refusal->kind == PluginReport::Kind::kBusy &&
         (verdict.for_launcher || calls_launcher(read_file(job_program(spank)).value_or("")));
}

}  // namespace

void start_task(spank_t spank, const Verdict& verdict) {
  const bool is_first = TaskInfo::of(spank).local_id == 0;
  try {
    if (verdict.refusal && !can_requeue_itself(spank, verdict))
      refuse_task(verdict, *verdict.refusal, is_first);
    const Environment before = job_environment(spank);
    Environment after = before;
    after.erase(kPartialStepVariable);
    if (verdict.refusal) {
      verdict.tell(*verdict.refusal);
      export_busy(after, fmt::format("{}: {}", host_name(), verdict.refusal->text));
    } else {
      const bool enforced = verdict.driver_enforces && *verdict.driver_enforces;
      const std::string note = export_limits(after, verdict.allotment, verdict.settings, enforced);
      if (!note.empty() && is_first && !verdict.for_launcher) verdict.tell({.text = note});
    }
    change_job_environment(spank, before, after);
  } catch (const std::exception& error) {
    refuse_task(verdict, {.text = error.what()}, is_first);
  }
}

}  // namespace rebatch::plugin
