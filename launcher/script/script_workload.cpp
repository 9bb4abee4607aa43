#include "launcher/script/script_workload.h"

#include "common/environment.h"
#include "common/error.h"
#include "launcher/script/checkpoints.h"

namespace rebatch {

ScriptWorkload::ScriptWorkload(const Job& job, ScriptOptions options)
    : job_(job), options_(std::move(options)) {}

BatchPlan ScriptWorkload::batch_plan(std::int64_t world) const {
  return {job_.global_batch > 0 ? job_.global_batch : job_.micro_batch.value_or(1) * world, 1, world, true};
}

std::string ScriptWorkload::footprint() const {
  return json_line({fs::current_path().string(), options_.wrapper, options_.command});
}

std::optional<Json> ScriptWorkload::prepare(agent::Start& start, const AttemptPlan& plan, const Seat& seat,
                                            const History& history) {
  if (seat.agent.rank == 0 && options_.checkpoints && options_.resume_flag) {
    const auto found = find_checkpoints(*options_.checkpoints);
    resume_ = found.empty() ? Words() : resume_words(*options_.resume_flag, found.front().path);
  }
  start.argv = options_.wrapper;
  const Words command = fill_placeholders(
      options_.command, {plan.sizes.micro, plan.batch.accumulation(plan.sizes.micro), plan.batch.world,
                         plan.sizes.eval, options_.workers, plan.nodes, resume_});
  start.argv.insert(start.argv.end(), command.begin(), command.end());
  start.ignores_warnings = true;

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
  const auto prefer = [&](const char* name, const char* value) {
    if (!env_text(name)) environment[name] = value;
  };
  prefer("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  // What a killed process still had in its buffers is lost.
  prefer("PYTHONUNBUFFERED", "1");
  if (seat.local_world > 1) prefer("OMP_NUM_THREADS", "1");
  if (job_.cores_per_rank) environment["OMP_NUM_THREADS"] = std::to_string(*job_.cores_per_rank);
  if (!has_batch()) {
    environment.erase("REBATCH_MICRO_BATCH");
    environment.erase("REBATCH_ACCUMULATE");
  }
  return std::nullopt;
}

Decision ScriptWorkload::decide(const Situation& situation) {
  using Action = Decision::Action;
  Decision decision = rebatch::decide(situation);
  if (options_.restarts_any_failure) {
    decision = restarts_ < job_.max_restarts
                   ? Decision{Action::kRestart, decision.sizes,
                              fmt::format("restart {} of {}", restarts_ + 1, job_.max_restarts)}
                   : Decision{Action::kFail, situation.sizes, "no restart is left (--max-restarts)"};
  }
  ++restarts_;
  return decision;
}

}  // namespace rebatch
