#include "launcher/coordinator/coordinator.h"

#include "common/cgroup.h"
#include "common/environment.h"
#include "common/error.h"
#include "launcher/cause/classifier/rules.h"
#include "launcher/coordinator/ending.h"
#include "launcher/coordinator/script_attempt.h"
#include "launcher/coordinator/trainer_attempt.h"
#include "launcher/run_folder/fits.h"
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
        journal_(job.dir),
        hub_(layout_.followers || (allocation && layout_.nodes != std::vector{host_name()})),
        launch_{job, allocation, workload, journal_, console_, hub_, hooks} {}

  // Nothing if there was nothing to do.
  std::optional<Outcome> run() {
    if (allocation_) restore_job_output(*allocation_, job_.dir / "logs");
    if (workload_.is_finished(history())) {
      console_.say(fmt::format("{} is finished already", job_.dir.string()));
      return std::nullopt;
    }
    sizes_ = first_sizes();
    situation_.levers = workload_.levers();
    situation_.limits = workload_.limits();
    situation_.limits.max_restarts = job_.max_restarts;
    situation_.limits.min_nodes = job_.min_nodes.value_or(default_min_nodes(std::ssize(layout_.nodes)));
    journal_.append(event::Launch{.format = History::kFormat,
                                  .version = REBATCH_VERSION,
                                  .run_id = history().run_id.empty() ? random_token(8) : history().run_id,
                                  .slurm_job = allocation_ ? allocation_->id() : "",
                                  .footprint = workload_.footprint(),
                                  .global_batch = job_.global_batch});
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
    } else if (!job_.micro_batch && workload_.grows_back()) {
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
    tell(workload_.begin(plan, history()));
    journal_.append(event::Attempt{.attempt = plan.number,
                                   .world_size = layout_.world(),
                                   .global_batch = workload_.global_batch(plan),
                                   .nodes = layout_.nodes,
                                   .resources = resources(),
                                   .sizes = sizes_});
    launch_.hooks.notice_size(history());
    const std::int64_t highest_before = history().highest_step;
    const std::int64_t saved_before = history().saved_step();
    const std::int64_t oom_kills_before = own_oom_kills();

    const std::unique_ptr<Attempt> attempt = new_attempt(plan);
    const bool finished = attempt->run();
    sizes_ = history().sizes;
    if (workload_.grows_back() && (finished || history().step > history().attempts.back().from_step))
      remember_fit(resources(), sizes_);
    if (finished) return Ending::finished(launch_);

    AttemptEvidence& evidence = attempt->evidence();
    const bool own_progress = workload_.review(evidence);
    own_progress_ = own_progress_ || own_progress;
    evidence.own_oom_kills = own_oom_kills() - oom_kills_before;
    // Slurm signals the steps a moment before the batch script.
    if (!launch_.interruption && allocation_ && attempt->death().cause == Cause::kKilled) steps_.pause(0.3);
    if (!launch_.interruption && steps_.complete(evidence, layout_)) attempt->forget_death();
    if (launch_.interruption) {
      Ending ending = Ending::interrupted(launch_);
      journal_.append(event::Death{std::string(cause_name(Cause::kPreempted)), ending.text, sizes_});
      return ending;
    }
    if (auto ending = Ending::refused(evidence)) return ending;
    return after_death(*attempt, own_progress || history().highest_step > highest_before ||
                                     history().saved_step() > saved_before);
  }

  std::unique_ptr<Attempt> new_attempt(const AttemptPlan& plan) {
    Step& step = steps_.step_for(layout_, uses_mpi());
    if (launch_.stop_rules.by == agent::StopBy::kMessage)
      return std::make_unique<TrainerAttempt>(launch_, step, plan);
    return std::make_unique<ScriptAttempt>(launch_, step, plan);
  }

  // Gathers the facts, has decide() choose the move, and makes it.
  std::optional<Ending> after_death(Attempt& attempt, bool progress) {
    const AttemptEvidence& evidence = attempt.evidence();
    FailedAttempt& failed = situation_.attempts.emplace_back(FailedAttempt{
        .death = attempt.death(), .sizes = sizes_, .seconds = evidence.seconds, .progress = progress});
    workload_.describe(failed, evidence, history());
    situation_.plan = batch_plan();
    layout_ = layout_.without(evidence.lost_nodes);
    situation_.nodes_left = std::ssize(layout_.nodes);
    situation_.ranks_left = layout_.world();
    situation_.has_lost_nodes = situation_.has_lost_nodes || !evidence.lost_nodes.empty();
    situation_.host_limit = attempt.usage().host_limit();
    situation_.host_peak = attempt.usage().host_peak();

    const Decision& decision = failed.decision.emplace(decide(situation_));
    sizes_ = decision.sizes;
    const Death& death = failed.death;
    const std::string cause(cause_name(death.cause));
    std::string text = death.seen;
    if (!decision.reason.empty()) text += "; " + decision.reason;
    if (decision.only_from_nothing) text += ". " + workload_.how_to_go_on(sizes_);
    journal_.append(event::Death{cause, text, sizes_, death.rank, death.output});

    const std::string line = cause + ": " + text;
    if (decision.action == Action::kRestart) console_.say(line);
    tell(workload_.carry_out(failed, evidence));
    if (decision.action == Action::kRequeue) return Ending::requeued(line);
    if (decision.action == Action::kFail) return Ending::failed(line, death.output);
    if (uses_mpi()) steps_.end();
    steps_.pause(decision.delay);
    return std::nullopt;
  }

  void tell(const std::vector<std::string>& lines) {
    for (const std::string& line : lines) {
      journal_.append(event::Note{line});
      console_.say(line);
    }
  }

  const Job& job_;
  Workload& workload_;
  const std::optional<Allocation>& allocation_;
  Layout layout_;
  Console console_;
  Journal journal_;
  Hub hub_;
  Launch launch_;
  StepKeeper steps_{launch_};

  Sizes sizes_;
  Situation situation_;
  bool own_progress_ = false;  // that the workload saw, in this launch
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
