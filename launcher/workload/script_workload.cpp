#include "launcher/workload/script_workload.h"

#include <csignal>

#include "common/clock.h"
#include "common/environment.h"
#include "common/error.h"
#include "launcher/run_folder/fits.h"
#include "launcher/slurm/batch_script.h"

namespace rebatch {
namespace {

// Unless the user has chosen for or against expandable segments, or an allocator that has none.
bool may_expand_segments() {
  return std::none_of(agent::kAllocatorVariables.begin(), agent::kAllocatorVariables.end(),
                      [](const char* name) {
                        const std::string settings = env_text(name).value_or("");
                        return settings.find("expandable_segments") != std::string::npos ||
                               settings.find("cudaMallocAsync") != std::string::npos;
                      });
}

Levers levers_of(const Job& job, const ScriptOptions& options) {
  return {.micro = job.global_batch > 0 || job.micro_batch,
          .accumulate = job.global_batch > 0 || options.takes_accumulation(),
          .only_by_variables = !options.takes_micro_batch(),
          .eval = options.has(kEvalBatch),
          .eval_follows = !job.eval_batch,
          .workers = options.has(kWorkers),
          .allocator = may_expand_segments()};
}

}  // namespace

ScriptWorkload::ScriptWorkload(const Job& job, ScriptOptions options)
    : job_(job), options_(std::move(options)), levers_(levers_of(job, options_)) {
  options_.check(job);
}

void ScriptWorkload::check_world(std::int64_t world) const {
  if (const std::int64_t over = job_.global_batch % world; over != 0) {
    throw UserError(
        "{} ranks cannot share a global batch of {} evenly; make it {}, or change the number of ranks", world,
        job_.global_batch, job_.global_batch - over + world);
  }
}

BatchPlan ScriptWorkload::batch_plan(std::int64_t world) const {
  check_world(world);
  return {job_.global_batch > 0 ? job_.global_batch : job_.micro_batch.value_or(1) * world, 1, world,
          levers_.accumulate};
}

std::int64_t ScriptWorkload::global_batch(const AttemptPlan& plan) const {
  return levers_.accumulate ? plan.batch.global : levers_.micro ? plan.sizes.micro * plan.batch.world : 0;
}

std::string ScriptWorkload::footprint() const {
  Json all{fs::current_path().string(), options_.wrapper, options_.command, options_.workers};
  if (options_.template_file) all.push_back(options_.template_text);
  return resources_key(all);
}

// Another command in the same folder has work of its own, such as more epochs.
bool ScriptWorkload::is_finished(const History& history) const {
  const std::int64_t was = history.given_global_batch;
  const bool same_batch = was == 0 || job_.global_batch == 0 || job_.global_batch == was;
  if (!same_batch && resumption_.would_resume()) {
    throw UserError(
        "{} holds a run with a global batch of {}, and the script would go on from that run's checkpoint "
        "with "
        "{}. Give --global-batch {}, or another --dir if that is what you mean",
        job_.dir.string(), was, job_.global_batch, was);
  }
  return same_batch && history.ending == "finished" && history.footprint == footprint();
}

Limits ScriptWorkload::limits() const {
  return {.restarts_any_failure = options_.restarts_any_failure,
          .batch_to_divide = job_.global_batch,
          .restart_window = options_.restart_window};
}

StopRules ScriptWorkload::stop_rules() const {
  return {agent::StopBy::kSignal, options_.warning_signal, options_.checkpoints.value_or("")};
}

std::vector<std::string> ScriptWorkload::begin(const AttemptPlan& plan, const History& history) {
  // Slurm counts the restarts of a requeued job. Its successor, where requeueing is forbidden, is a new job,
  // and only the run's events show that it follows another.
  const bool requeued = env_integer("SLURM_RESTART_COUNT") > 0 || history.requeues_without_progress > 0;
  if (requeued && restarts_ == 0 && !history.attempts.empty() && !options_.restarts_any_failure) {
    const AttemptRecord& last = history.attempts.back();
    if (const auto danger =
            danger_to_results(saved_work(last.started, last.seconds), last.seconds, limits())) {
      throw UserError("the job was requeued, but {}. To start from nothing all the same, submit it again",
                      *danger);
    }
  }
  plan_ = plan;
  std::vector<std::string> lines;
  if (levers_.micro && restarts_ == 0) {
    lines.push_back(
        fmt::format("world size {}, global batch {}, micro-batch {}{}", plan.batch.world, global_batch(plan),
                    plan.sizes.micro,
                    levers_.only_by_variables
                        ? "; the command has no {micro_batch}, so the script must read REBATCH_MICRO_BATCH"
                    : levers_.accumulate ? ""
                                         : "; with no {accumulate} the global batch shrinks with it"));
  }
  for (std::string& line : resumption_.choose()) lines.push_back(std::move(line));
  if (history.attempts.empty() && resumption_.chosen()) {
    lines.emplace_back(
        "that checkpoint was written before this run began; if it is another experiment's, narrow "
        "--checkpoints");
  }
  if (options_.template_file) {
    fs::create_directories(filled_template(plan).parent_path());
    replace_file(filled_template(plan), fill_text(options_.template_text, filling_for(plan, {})));
  }
  return lines;
}

Filling ScriptWorkload::filling_for(const AttemptPlan& plan, const RankPlace& place) const {
  const auto& chosen = resumption_.chosen();
  return {.micro_batch = plan.sizes.micro,
          .accumulate = plan.batch.accumulation(plan.sizes.micro),
          .world = plan.batch.world,
          .eval_batch = plan.sizes.eval,
          .workers = plan.sizes.workers,
          .nodes = plan.nodes,
          .resume = chosen ? options_.words_for_resume() : Words(),
          .checkpoint = chosen ? chosen->path : "",
          .global_batch = global_batch(plan),
          .rank = place.agent.rank,
          .local_rank = place.local_rank,
          .attempt = plan.number};
}

fs::path ScriptWorkload::filled_template(const AttemptPlan& plan) const {
  return job_.dir / "filled" / fmt::format("attempt-{}", plan.number) /
         fs::path(*options_.template_file).filename();
}

Words ScriptWorkload::command_for(const AttemptPlan& plan, const RankPlace& place) const {
  Words command = options_.wrapper;
  for (std::string& word : fill_placeholders(options_.command, filling_for(plan, place))) {
    if (options_.names_template(word))
      word.replace(word.size() - options_.template_file->size(), std::string::npos, filled_template(plan));
    command.push_back(std::move(word));
  }
  return command;
}

std::optional<Json> ScriptWorkload::prepare(agent::Start& start, const AttemptPlan& plan,
                                            const RankPlace& place, const History& history) {
  start.argv = command_for(plan, place);
  start.ignores_warnings = true;
  start.expands_segments = expands_segments_;

  auto& environment = start.environment;
  environment.insert({{"ROLE_NAME", "default"},
                      {"ROLE_RANK", environment["RANK"]},
                      {"ROLE_WORLD_SIZE", environment["WORLD_SIZE"]},
                      {"MASTER_ADDR", plan.master_address},
                      {"MASTER_PORT", std::to_string(plan.master_port)},
                      {"TORCHELASTIC_RUN_ID", history.run_id},
                      {"TORCHELASTIC_RESTART_COUNT", std::to_string(restarts_)},
                      {"TORCHELASTIC_MAX_RESTARTS", std::to_string(job_.max_restarts)},
                      {"TORCHELASTIC_USE_AGENT_STORE", "False"}});
  prefer_variable(environment, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  // What a killed process still had in its buffers is lost.
  prefer_variable(environment, "PYTHONUNBUFFERED", "1");
  if (place.local_world > 1) prefer_variable(environment, "OMP_NUM_THREADS", "1");
  if (job_.cores_per_rank) environment["OMP_NUM_THREADS"] = std::to_string(*job_.cores_per_rank);
  if (!levers_.accumulate) environment["REBATCH_ACCUMULATE"] = "1";
  if (!levers_.micro) {
    environment.erase("REBATCH_MICRO_BATCH");
    environment.erase("REBATCH_ACCUMULATE");
  }
  return std::nullopt;
}

// To stop a script early pays only if Slurm starts it again and it goes on from where it was.
bool ScriptWorkload::heeds_warning(int signal) const {
  if (signal != 0 && signal == options_.warning_signal) return true;
  return signal != SIGUSR2 && can_resume() && Allocation::current();
}

bool ScriptWorkload::review(const AttemptEvidence& evidence) {
  const Position before = std::exchange(position_, last_position(output_of({}, evidence)));
  const bool went_further = position_ > furthest_;
  furthest_ = std::max(furthest_, position_);
  const bool long_lived = evidence.seconds > options_.restart_window;
  const bool died_at_same_step = position_.step && position_ == before;
  if (!can_resume()) return false;
  // Some scripts write a checkpoint as they start, however often they then die at one step.
  if (options_.checkpoints) return resumption_.has_new_checkpoint() && (long_lived || !died_at_same_step);
  return went_further || (long_lived && !died_at_same_step);
}

SavedWork ScriptWorkload::saved_work(double began, double seconds) const {
  // The search for a stray checkpoint is slow, and within the window its answer does not matter.
  const auto stray =
      seconds > options_.restart_window ? resumption_.stray(unix_time() - began) : std::nullopt;
  return {can_resume(), stray, options_.checkpoints.value_or("")};
}

void ScriptWorkload::describe(FailedAttempt& attempt, const AttemptEvidence& evidence,
                              const History& history) const {
  const auto& chosen = resumption_.chosen();
  attempt.stepped = position_.step.has_value();
  attempt.saved = saved_work(history.attempts.back().started, evidence.seconds);
  attempt.symptoms = find_symptoms(attempt.death, evidence);
  Activity& activity = attempt.symptoms.activity;
  // A function named load() in a script that resumed from nothing reads something else.
  if (activity == Activity::kLoading && !chosen && !options_.resumes_itself) activity = Activity::kStarting;
  if (activity == Activity::kStarting && attempt.stepped) activity = Activity::kUnknown;
  if (activity == Activity::kSaving && resumption_.has_cut_a_checkpoint())
    attempt.symptoms.activity_is_proven = true;

  if (!chosen || resumption_.has_new_checkpoint()) return;
  attempt.checkpoint = {chosen->path, find_load_failure(attempt.death, evidence), resumption_.older()};
  const double written =
      std::chrono::duration<double>(fs::file_time_type::clock::to_sys(chosen->written).time_since_epoch())
          .count();
  for (const AttemptRecord& writer : history.attempts) {
    if (writer.started > written) break;
    attempt.checkpoint->world = writer.world_size;
    attempt.checkpoint->micro = levers_.micro ? std::optional(writer.micro_batch) : std::nullopt;
  }
}

std::string ScriptWorkload::how_to_go_on(const Sizes& sizes) const {
  AttemptPlan next = plan_;
  next.sizes = sizes;
  ++next.number;
  return fmt::format("This goes on, from nothing:\n    {}\n  and runs:\n    {}", options_.invocation,
                     shell_line(command_for(next, {})));
}

std::vector<std::string> ScriptWorkload::carry_out(const FailedAttempt& attempt,
                                                   const AttemptEvidence& /*evidence*/) {
  ++restarts_;
  expands_segments_ = expands_segments_ || attempt.decision->expands_segments;
  if (!attempt.decision->goes_back) return {};
  const fs::path copy = resumption_.abandon(job_.dir / "abandoned" / fmt::format("attempt-{}", plan_.number));
  return {fmt::format("a copy of {} is kept in {}", attempt.checkpoint->path, copy.string())};
}

}  // namespace rebatch
