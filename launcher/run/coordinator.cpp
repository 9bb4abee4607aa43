#include "launcher/run/coordinator.h"

#include <csignal>

#include "common/cgroup.h"
#include "common/clock.h"
#include "common/environment.h"
#include "common/error.h"
#include "launcher/classifier/rules.h"
#include "launcher/job/fits.h"
#include "launcher/run/attempt.h"
#include "launcher/slurm/plugin.h"
#include "launcher/slurm/requeue.h"

namespace rebatch {
namespace {

using Action = Decision::Action;

std::int64_t own_oom_kills() {
  const auto cgroup = MemoryCgroup::of();
  return cgroup ? cgroup->oom_kills().value_or(0) : 0;
}

// How a launch ends.
struct Ending {
  std::string state;
  std::string text;
  int status;
  bool requeue = false;
  std::chrono::seconds delay{};  // of a requeue that waits for GPUs, which no lack of progress forbids
};

class Coordinator {
 public:
  Coordinator(const Job& job, Workload& workload, const std::optional<Allocation>& allocation, Layout layout)
      : job_(job),
        workload_(workload),
        allocation_(allocation),
        layout_(std::move(layout)),
        min_nodes_(job.min_nodes.value_or(default_min_nodes(std::ssize(layout_.nodes)))),
        journal_(job.dir),
        hub_(layout_.guests || (allocation && layout_.nodes != std::vector{host_name()})),
        launch_{
            job, workload, journal_, console_, hub_, Recorder(journal_, console_), TimeLimit(allocation)} {}

  int run() {
    if (allocation_) restore_job_output(*allocation_, job_.dir / "logs");
    if (workload_.is_finished(history())) {
      console_.say(fmt::format("{} is finished already", job_.dir.string()));
      return 0;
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
      ending = Ending{"failed", error.what(), kFailedStatus};
    }
    end_step(true);
    return end(*ending, own_progress_ || history().checkpoint_step > first_checkpoint);
  }

 private:
  const History& history() const { return journal_.history(); }
  BatchPlan batch_plan() const { return workload_.batch_plan(layout_.world); }
  bool uses_mpi() const { return workload_.needs_mpi() && layout_.world > 1; }

  std::string resources() const {
    const auto cgroup = MemoryCgroup::of();
    return resources_key({workload_.footprint(), layout_.ranks_per_node(), batch_plan().share(), job_.guard,
                          job_.micro_batch.value_or(0), job_.eval_batch.value_or(0),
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
    return sizes;
  }

  std::optional<Ending> attempt() {
    if (launch_.interruption) return interrupted();
    sizes_.micro = batch_plan().within(sizes_.micro);
    const AttemptPlan plan{std::ssize(history().attempts), batch_plan(), sizes_, std::ssize(layout_.nodes)};
    for (const std::string& line : workload_.begin(plan, history())) {
      journal_.append({{"event", "note"}, {"text", line}});
      console_.say(line);
    }
    journal_.append(with_sizes({{"event", "attempt"},
                                {"attempt", plan.number},
                                {"world_size", layout_.world},
                                {"global_batch", workload_.global_batch(plan)},
                                {"nodes", layout_.nodes},
                                {"resources", resources()}}));
    const std::int64_t highest_before = history().highest_step;
    const std::int64_t saved_before = history().saved_step();
    const std::int64_t oom_kills_before = own_oom_kills();

    if (std::exchange(step_is_stale_, false)) end_step(false);
    if (!step_) step_.emplace(hub_, layout_, allocation_, uses_mpi());
    Attempt attempt(launch_, *step_, plan);
    const bool finished = attempt.run();
    sizes_ = history().sizes;
    const bool progress = !finished && workload_.review(attempt.evidence());
    own_progress_ = own_progress_ || progress;
    if (finished || history().step > history().attempts.back().from_step) remember_fit(resources(), sizes_);
    if (finished) return Ending{"finished", finished_text(), 0};

    if (progress || history().highest_step > highest_before || history().saved_step() > saved_before) {
      futile_restarts_ = 0;
      previous_death_.reset();
    }
    attempt.evidence().own_oom_kills = own_oom_kills() - oom_kills_before;
    if (!launch_.interruption) complete(attempt.evidence());
    if (auto ending = refusal(attempt.evidence()); ending && !launch_.interruption) return ending;
    if (!launch_.interruption) return after_death(attempt);
    Ending ending = interrupted();
    journal_.append(
        with_sizes({{"event", "death"}, {"cause", cause_name(Cause::kPreempted)}, {"text", ending.text}}));
    return ending;
  }

  std::string finished_text() const {
    return history().last_step > 0
               ? fmt::format("finished at step {}; the results are in {}", history().step, job_.dir.string())
               : "finished";
  }

  Ending interrupted() const {
    const Interruption& reason = *launch_.interruption;
    const std::string text = history().last_step > 0
                                 ? fmt::format("{}; the newest checkpoint is of step {}", reason.describe(),
                                               history().checkpoint_step)
                                 : reason.describe();
    if (reason.requeue && allocation_) return {"interrupted", text, kRequeuedStatus, true};
    return {"interrupted", workload_.can_resume() ? text + ". The same command goes on from there" : text,
            128 + reason.signal};
  }

  static std::optional<Ending> refusal(const AttemptEvidence& evidence) {
    if (const auto refused = find_plugin_report(evidence.step_output, PluginReport::Kind::kRefused)) {
      return Ending{"failed", refused->text, kFailedStatus};
    }
    const auto busy = find_plugin_report(evidence.step_output, PluginReport::Kind::kBusy);
    if (!busy) return std::nullopt;
    return Ending{"interrupted", busy->text, kRequeuedStatus, true, busy_gpus_delay()};
  }

  // Adds what only the step's end and Slurm can tell.
  void complete(AttemptEvidence& evidence) {
    const bool lost_agent =
        std::any_of(evidence.ranks.begin(), evidence.ranks.end(), [](auto& rank) { return rank.lost; });
    const bool broken = lost_agent || evidence.step_status;
    // Slurm signals the steps a moment before the batch script.
    if (allocation_ && first_cause(evidence).cause == Cause::kKilled) pause(0.3);
    if (broken) {
      step_->mute(true);
      for (const Signal signal : step_->end()) launch_.take_signal(signal.number);
    }
    evidence.step_output = step_->take_evidence();
    if (!broken) return;
    step_.reset();
    if (!allocation_ || layout_.nodes.size() == 1 || launch_.interruption) return;

    // A node on which some agent reported its worker's end is alive.
    std::vector<std::string> suspects;
    for (std::int64_t node = 0; node < std::ssize(layout_.nodes); ++node) {
      const Slice ranks = even_part(layout_.world, 1, std::ssize(layout_.nodes), node);
      const auto first = evidence.ranks.begin() + ranks.first;
      if (std::none_of(first, first + ranks.count, [](auto& rank) { return rank.exit.has_value(); })) {
        suspects.push_back(layout_.nodes[node]);
      }
    }
    evidence.lost_nodes = allocation_->unresponsive(suspects);
    // The coordinator's own node is not lost, so Slurm is refusing steps for some other reason.
    if (evidence.lost_nodes.size() == layout_.nodes.size()) evidence.lost_nodes.clear();
    pause(0);
  }

  std::optional<Ending> after_death(Attempt& attempt) {
    const Death death = first_cause(attempt.evidence());
    const BatchPlan plan = batch_plan();
    layout_ =
        attempt.evidence().lost_nodes.empty() ? layout_ : layout_.without(attempt.evidence().lost_nodes);
    const Decision decision =
        workload_.decide({death, previous_death_, plan, sizes_, futile_restarts_, job_.max_restarts,
                          std::ssize(layout_.nodes), min_nodes_, attempt.host_limit(), attempt.host_peak(),
                          layout_.world, history().global_batch > 0, &attempt.evidence()});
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
    if (decision.action == Action::kRequeue) return Ending{"interrupted", text, kRequeuedStatus, true};
    if (decision.action == Action::kFail) {
      last_words_ = death.output;
      return Ending{"failed", text, kFailedStatus};
    }
    console_.say(text);
    if (uses_mpi()) end_step(false);
    pause(decision.delay);
    return std::nullopt;
  }

  Json with_sizes(Json event) const {
    event.update({{"micro_batch", sizes_.micro},
                  {"micro_ceiling", sizes_.ceiling},
                  {"eval_batch", sizes_.eval},
                  {"workers", sizes_.workers}});
    return event;
  }

  // Waits, while no worker runs, unless a signal comes.
  void pause(double seconds) {
    const auto start = std::chrono::steady_clock::now();
    for (bool quiet = false; !launch_.interruption && (!quiet || seconds_since(start) < seconds);) {
      const Event event = hub_.next(std::chrono::milliseconds(seconds_since(start) < seconds ? 20 : 0));
      quiet = std::holds_alternative<Quiet>(event);
      if (const auto* signal = std::get_if<Signal>(&event)) launch_.take_signal(signal->number);
      if (const auto* output = std::get_if<StepOutput>(&event); output != nullptr && step_)
        step_->take_output(output->bytes);
      if (std::holds_alternative<AgentLost>(event)) step_is_stale_ = true;
    }
    if (step_ && step_->poll()) step_is_stale_ = true;
  }

  void end_step(bool last) {
    if (!step_) return;
    if (last && history().checkpoint_step >= history().saved_step() && !history().snapshot_folders.empty()) {
      const agent::Discard discard{{history().snapshot_folders.begin(), history().snapshot_folders.end()}};
      for (std::int64_t rank = 0; rank < layout_.world; ++rank) hub_.send(rank, encode(discard));
    }
    for (const Signal signal : step_->end()) launch_.take_signal(signal.number);
    step_.reset();
  }

  // A job that ends by itself during a preemption's grace time counts as failed, and is not requeued.
  void await_preemption() {
    JobFields job = allocation_->fields().value_or(JobFields());
    if (job["JobState"] != "RUNNING" || job["PreemptTime"].empty() || job["PreemptTime"] == "None") return;
    console_.say("the job is preempted; waiting for Slurm to end it");
    for (launch_.interruption.reset(); !launch_.interruption;) pause(60);
  }

  int end(Ending ending, bool progress) {
    const bool waits_for_gpus = ending.delay.count() > 0;
    if (ending.requeue && !waits_for_gpus && !may_requeue(progress, history().barren_requeues)) {
      ending = {
          "failed",
          ending.text +
              ". Two allocations in a row brought no checkpoint, so there is no third; ask for more time",
          kFailedStatus};
    }
    journal_.append({{"event", "end"},
                     {"state", ending.state},
                     {"text", ending.text},
                     {"requeue", ending.requeue && !waits_for_gpus},
                     {"progress", progress}});
    journal_.sync();
    console_.say(ending.text + (ending.requeue ? "; going back to the queue" : ""));
    console_.quote(last_words_);
    if (allocation_ && ending.state == "interrupted") keep_job_output(*allocation_, job_.dir / "logs");
    if (allocation_ && ending.status == 128 + SIGTERM) await_preemption();
    if (!ending.requeue) return ending.status;
    try {
      if (const std::string next = requeue(*allocation_, ending.delay); next != allocation_->id()) {
        console_.say(fmt::format("Slurm does not requeue this job, so job {} goes on with the run", next));
      }
    } catch (const UserError& error) {
      console_.say(fmt::format("{}. The same command goes on from there", error.what()));
    }
    return ending.status;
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
  std::optional<Step> step_;
  bool step_is_stale_ = false;

  Sizes sizes_;
  std::int64_t futile_restarts_ = 0;
  bool own_progress_ = false;  // that the workload saw, in this launch
  std::optional<Death> previous_death_;
  std::string last_words_;
};

}  // namespace

int coordinate(const Job& job, Workload& workload, const std::optional<Allocation>& allocation,
               Layout layout) {
  // A fault in the site's rules should show now, and not at the first death.
  RuleSet::standard();
  return Coordinator(job, workload, allocation, std::move(layout)).run();
}

}  // namespace rebatch
