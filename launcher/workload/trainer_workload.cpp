#include "launcher/workload/trainer_workload.h"

#include "common/environment.h"
#include "common/error.h"

namespace rebatch {

std::string default_trainer() {
  const fs::path beside = own_program().parent_path() / "rebatch-train";
  return fs::exists(beside) ? beside : beside.filename();
}

TrainerWorkload::TrainerWorkload(const Job& job, JobSource source, Place place, Command starter)
    : job_(job), source_(std::move(source)), program_(job.program.value_or(default_trainer())) {
  Command check = std::move(starter);
  check.argv.insert(check.argv.end(), {program_, "check", "--for-launcher"});
  if (place == Place::kElsewhere) check.argv.emplace_back("--elsewhere");
  const Captured answer = capture(check, Errors::kShow, std::nullopt, json_line(source_));
  if (answer.status > 128) throw UserError("`{} check` died of signal {}", program_, answer.status - 128);
  if (answer.status != 0) throw AlreadyReported{answer.status};
  try {
    // A user's own trainer may print what it likes before the answer.
    const std::string& output = answer.output;
    checked_ = Json::parse(output.substr(output.rfind('\n', output.size() - 2) + 1));
  } catch (const Json::exception&) {
    throw UserError(
        "{} is not a trainer built on this release's engine; correct train.program, or build it again",
        program_);
  }
  source_.overrides.insert(source_.overrides.end(), checked_.overrides.begin(), checked_.overrides.end());
}

bool TrainerWorkload::is_finished(const History& history) const {
  return history.ending == "finished" && checked_.checkpoint_step >= checked_.last_step;
}

std::optional<Json> TrainerWorkload::prepare(agent::Start& start, const AttemptPlan& plan,
                                             const RankPlace& place, const History& history) {
  start.argv = {program_, "train", "--for-launcher"};
  if (job_.cores_per_rank || !env_text("OMP_NUM_THREADS")) {
    // Where nothing binds a job to its cores, it must still keep to those that Slurm gave it.
    const auto allocation = Allocation::current();
    std::int64_t cores = place.agent.cores;
    if (allocation) cores = std::min(cores, std::max(place.agent.slurm_cores, allocation->cpus_per_node()));
    const std::int64_t fair = std::max<std::int64_t>(cores / place.local_world, 1);
    start.environment["OMP_NUM_THREADS"] =
        std::to_string(std::min(job_.cores_per_rank.value_or(fair), place.agent.cores));
  }
  return encode(protocol::Assignment{source_, history.run_id, plan.number, plan.sizes.micro,
                                     plan.sizes.ceiling, plan.sizes.eval, history.snapshots,
                                     plan.sizes.recompute});
}

}  // namespace rebatch
