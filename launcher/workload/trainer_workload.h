#pragma once

#include "launcher/workload/workload.h"

namespace rebatch {

// rebatch-train, or a user's own program on the engine.
class TrainerWorkload : public Workload {
 public:
  // Where the job will run. Another machine's GPUs cannot be checked from here.
  enum class Place { kHere, kElsewhere };

  // Has the trainer check the job and index its data. Throws if it finds a fault, which it has then shown.
  // `starter` goes in front of that check's command.
  TrainerWorkload(const Job& job, JobSource source, Place place, Command starter = {});

  std::int64_t gpus() const { return checked_.gpus; }

  bool needs_mpi() const override { return checked_.needs_mpi; }
  BatchPlan batch_plan(std::int64_t world) const override { return {job_.global_batch, job_.group, world}; }
  std::string footprint() const override { return checked_.footprint; }
  bool grows_back() const override { return true; }
  bool is_finished(const History& history) const override;
  Levers levers() const override {
    return {.micro = true, .accumulate = true, .eval = true, .recompute = job_.recompute == Recompute::kAuto};
  }
  StopRules stop_rules() const override { return {agent::StopBy::kMessage}; }
  std::optional<Json> prepare(agent::Start& start, const AttemptPlan& plan, const RankPlace& place,
                              const History& history) override;

 private:
  const Job& job_;
  JobSource source_;
  std::string program_;
  protocol::Checked checked_;
};

// rebatch-train: the one beside this program, or else the PATH's.
std::string default_trainer();

// The tables of a job file that only the trainer can judge.
inline const Settings::List kTrainerTables{"train", "data", "model", "augment", "loss"};

// A failure that another program has already explained.
struct AlreadyReported {
  int status;
};

}  // namespace rebatch
