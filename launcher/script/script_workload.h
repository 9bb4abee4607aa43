#pragma once

#include "launcher/run/workload.h"
#include "launcher/script/memory_policy.h"
#include "launcher/script/resumption.h"

namespace rebatch {

// Any program, started as torchrun starts it. To add variables or arguments for a rank, override prepare().
class ScriptWorkload : public Workload {
 public:
  // `job` may give a global batch, a micro-batch, both or neither, and must outlive this.
  // Throws UserError if the command does not go with that, or with the options.
  ScriptWorkload(const Job& job, ScriptOptions options);

  // Throws UserError unless `world` divides the global batch.
  void check_world(std::int64_t world) const;

  bool needs_mpi() const override { return false; }
  BatchPlan batch_plan(std::int64_t world) const override;
  std::int64_t global_batch(const AttemptPlan& plan) const override;
  std::int64_t first_workers() const override { return options_.workers; }
  std::string footprint() const override;
  bool is_finished(const History& history) const override;

  std::vector<std::string> begin(const AttemptPlan& plan, const History& history) override;
  std::optional<Json> prepare(agent::Start& start, const AttemptPlan& plan, const Seat& seat,
                              const History& history) override;
  bool can_resume() const override { return options_.can_resume(); }
  bool heeds_warning(int signal) const override;
  int warning_signal() const override { return options_.warning_signal; }
  bool is_saving() const override { return resumption_.is_being_written(); }
  bool review(const AttemptEvidence& evidence) override;
  Decision decide(const Situation& situation) override;

 protected:
  const ScriptOptions& options() const { return options_; }
  // In this launch.
  std::int64_t restarts() const { return restarts_; }

 private:
  Words command_for(const AttemptPlan& plan) const;
  Decision after_memory_ran_out(const Situation& now);
  std::optional<Decision> after_failed_load(const Situation& now);
  Decision for_cause(const Situation& now);
  // Why the work of an attempt that began then, and lasted so long, must not be followed by a restart.
  std::optional<std::string> danger_to_results(double began, double seconds) const;
  Decision unless_results_are_at_stake(const Decision& decision, const Situation& now) const;

  const Job& job_;
  ScriptOptions options_;
  Levers levers_;
  Resumption resumption_{options_};
  std::int64_t restarts_ = 0;
  bool expands_segments_ = false;

  // Of the last attempt.
  AttemptPlan plan_{};
  double began_ = 0;
  Position position_;
  bool progress_ = false;

  Position furthest_;
  std::vector<Trial> trials_;
};

}  // namespace rebatch
