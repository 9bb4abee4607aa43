#include "launcher/run/coordinator.h"

#include "common/cgroup.h"
#include "common/environment.h"
#include "common/error.h"
#include "launcher/classifier/rules.h"
#include "launcher/job/fits.h"
#include "launcher/run/attempt.h"
#include "launcher/run/ending.h"
#include "launcher/slurm/requeue.h"

namespace rebatch {
namespace {

using Action = Decision::Action;

std::int64_t own_oom_kills() {
  const auto cgroup = MemoryCgroup::of();
  return cgroup ? cgroup->oom_kills().value_or(0) : 0;
}

struct Outcome {
  Ending ending;
  History history;
};

class Coordinator {
 public:
  Coordinator(const Job& job, Workload& workload, const std::optional<Allocation>& allocation, Layout layout,
              Hooks& hooks)
      : job_(job),
        workload_(workload),
        allocation_(allocation),
        layout_(std::move(layout)),
        min_nodes_(job.min_nodes.value_or(default_min_nodes(std::ssize(layout_.nodes)))),
        journal_(job.dir),
        hub_(layout_.guests || (allocation && layout_.nodes != std::vector{host_name()})),
        launch_{job, allocation, workload, journal_, console_, hub_, hooks} {}

  // Nothing if there was nothing to do.
  std::optional<Outcome> run() {
    if (allocation_) restore_job_output(*allocation_, job_.dir / "logs");
    if (workload_.is_finished(history())) {
      console_.say(fmt::format("{} is finished already", job_.dir.string()));
      return std::nullopt;
    }
    sizes_ = first_sizes();
    journal_.append({{"event", "launch"},
                     {"format", History::kFormat},
                     {"version", REBATCH_VERSION},
                     {"run_id", history().run_id.empty() ? random_token(8) : history().run_id},
                     {"slurm_job", allocation_ ? allocation_->id() : ""},
                     {"footprint", workload_.footprint()},
                     {"global_batch", job_.global_batch}});
    const std::int64_t first_checkpoint = history().checkpoint_step;

    std::optional<Ending> ending;
    try {
      while (!ending) ending = attempt();
    } catch (const UserError& error) {
      ending = Ending::failed(error.what());
    }
    steps_.discard_snapshots(layout_);
    steps_.end();
    const bool progress = own_progress_ || history().checkpoint_step > first_checkpoint;
    return Outcome{conclude(launch_, steps_, *ending, progress), history()};
  }

 private:
  const History& history() const { return journal_.history(); }
  BatchPlan batch_plan() const { return workload_.batch_plan(layout_.world()); }
  bool uses_mpi() const { return workload_.needs_mpi() && layout_.world() > 1; }

  std::string resources() const {
    const auto cgroup = MemoryCgroup::of();
    return resources_key({workload_.footprint(), layout_.most_ranks_on_a_node(), batch_plan().share(),
                          job_.guard, job_.micro_batch.value_or(0), job_.eval_batch.value_or(0),
                          job_.gpu_memory.value_or(0), job_.host_memory.value_or(0),
                          cgroup ? cgroup->limit().value_or(0) : 0, env_text(kGpuLimitVariable).value_or(""),
                          env_text("SLURM_JOB_PARTITION").value_or("")});
  }

  // What fitted before holds only as long as the job and its memory are the same.
  Sizes first_sizes() const {
    const std::int64_t micro = batch_plan().within(job_.micro_batch.value_or(batch_plan().global));
    Sizes sizes{micro, micro, job_.eval_batch.value_or(micro), workload_.first_workers()};
    if (history().resources == resources()) {
      sizes = history().sizes;
    } else if (!job_.micro_batch) {
      sizes = recall_fit(resources()).value_or(sizes);
    }
    // What caused a kill, such as a neighbour, may have gone, so a guard is free to grow again.
    sizes.ceiling = micro;
    sizes.recompute = false;
    return sizes;
  }

  std::optional<Ending> attempt() {
    if (launch_.interruption) return Ending::interrupted(launch_);
    sizes_.micro = batch_plan().within(sizes_.micro);
    const AttemptPlan plan{std::ssize(history().attempts), batch_plan(), sizes_, std::ssize(layout_.nodes)};
    for (const std::string& line : workload_.begin(plan, history())) {
      journal_.append({{"event", "note"}, {"text", line}});
      console_.say(line);
    }
    journal_.append(with_sizes({{"event", "attempt"},
                                {"attempt", plan.number},
                                {"world_size", layout_.world()},
                                {"global_batch", workload_.global_batch(plan)},
                                {"nodes", layout_.nodes},
                                {"resources", resources()}}));
    launch_.hooks.notice_size(history());
    const std::int64_t highest_before = history().highest_step;
    const std::int64_t saved_before = history().saved_step();
    const std::int64_t oom_kills_before = own_oom_kills();

    Attempt attempt(launch_, steps_.step_for(layout_, uses_mpi()), plan);
    const bool finished = attempt.run();
    sizes_ = history().sizes;
    const bool progress = !finished && workload_.review(attempt.evidence());
    own_progress_ = own_progress_ || progress;
    if (finished || history().step > history().attempts.back().from_step) remember_fit(resources(), sizes_);
    if (finished) return Ending::finished(launch_);

    if (progress || history().highest_step > highest_before || history().saved_step() > saved_before) {
      futile_restarts_ = 0;
      previous_death_.reset();
    }
    attempt.evidence().own_oom_kills = own_oom_kills() - oom_kills_before;
    // Slurm signals the steps a moment before the batch script.
    if (!launch_.interruption && allocation_ && attempt.death().cause == Cause::kKilled) steps_.pause(0.3);
    if (!launch_.interruption && steps_.complete(attempt.evidence(), layout_)) attempt.forget_death();
    if (auto ending = Ending::refused(attempt.evidence()); ending && !launch_.interruption) return ending;
    if (!launch_.interruption) return after_death(attempt);
    Ending ending = Ending::interrupted(launch_);
    journal_.append(
        with_sizes({{"event", "death"}, {"cause", cause_name(Cause::kPreempted)}, {"text", ending.text}}));
    return ending;
  }

  std::optional<Ending> after_death(Attempt& attempt) {
    const Death& death = attempt.death();
    const BatchPlan plan = batch_plan();
    layout_ =
        attempt.evidence().lost_nodes.empty() ? layout_ : layout_.without(attempt.evidence().lost_nodes);
    const Decision decision = workload_.decide(
        {death, previous_death_, plan, sizes_, futile_restarts_, job_.max_restarts, std::ssize(layout_.nodes),
         min_nodes_, attempt.usage().host_limit(), attempt.usage().host_peak(), layout_.world(),
         history().global_batch > 0, &attempt.evidence()});
    if (decision.sizes == sizes_) ++futile_restarts_;
    sizes_ = decision.sizes;
    previous_death_ = death;

    std::string text = fmt::format("{}: {}", cause_name(death.cause), death.seen);
    if (!decision.reason.empty()) text += "; " + decision.reason;
    journal_.append(with_sizes({{"event", "death"},
                                {"cause", cause_name(death.cause)},
                                {"rank", death.rank ? Json(*death.rank) : Json()},
                                {"text", text.substr(text.find(' ') + 1)},
                                {"output", death.output}}));
    if (decision.action == Action::kRequeue) return Ending::requeued(text);
    if (decision.action == Action::kFail) return Ending::failed(text, death.output);
    console_.say(text);
    if (uses_mpi()) steps_.end();
    steps_.pause(decision.delay);
    return std::nullopt;
  }

  Json with_sizes(Json event) const {
    event.update({{"micro_batch", sizes_.micro},
                  {"micro_ceiling", sizes_.ceiling},
                  {"eval_batch", sizes_.eval},
                  {"workers", sizes_.workers},
                  {"recompute", sizes_.recompute}});
    return event;
  }

  const Job& job_;
  Workload& workload_;
  const std::optional<Allocation>& allocation_;
  Layout layout_;
  std::int64_t min_nodes_;
  Console console_;
  Journal journal_;
  Hub hub_;
  Launch launch_;
  StepKeeper steps_{launch_};

  Sizes sizes_;
  std::int64_t futile_restarts_ = 0;
  bool own_progress_ = false;  // that the workload saw, in this launch
  std::optional<Death> previous_death_;
};

}  // namespace

int coordinate(const Job& job, Workload& workload, const std::optional<Allocation>& allocation,
               Layout layout) {
  // A fault in the site's rules should show now, and not at the first death.
  RuleSet::standard();
  Hooks hooks(job);
  const auto outcome = Coordinator(job, workload, allocation, std::move(layout), hooks).run();
  if (!outcome) return 0;
  // The folder is free by now, so the command can read its state or start the next run.
  if (!outcome->ending.requeue) hooks.notice_end(outcome->history, outcome->ending.status);
  for (const std::string& failure : hooks.finish()) Console().say(failure);
  return outcome->ending.status;
}

}  // namespace rebatch
