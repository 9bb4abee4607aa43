#pragma once

#include "launcher/run/workload.h"
#include "launcher/script/options.h"
#include "launcher/script/placeholders.h"

namespace rebatch {

// Any program, started as torchrun starts it. To add variables or arguments for a rank, override prepare().
class ScriptWorkload : public Workload {
 public:
  // `job` may give a global batch, a micro-batch, both or neither, and must outlive this.
  ScriptWorkload(const Job& job, ScriptOptions options);

  bool needs_mpi() const override { return false; }
  BatchPlan batch_plan(std::int64_t world) const override;
  std::string footprint() const override;
  bool is_finished(const History& history) const override { return history.ending == "finished"; }
  std::optional<Json> prepare(agent::Start& start, const AttemptPlan& plan, const Seat& seat,
                              const History& history) override;
  Decision decide(const Situation& situation) override;

 protected:
  const ScriptOptions& options() const { return options_; }
  // In this launch.
  std::int64_t restarts() const { return restarts_; }

 private:
  bool has_batch() const { return job_.global_batch > 0 || job_.micro_batch; }

  const Job& job_;
  ScriptOptions options_;
  std::int64_t restarts_ = 0;
  Words resume_;
};

}  // namespace rebatch
