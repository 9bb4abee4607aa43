#pragma once

#include "launcher/workload/resumption.h"
#include "launcher/workload/workload.h"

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
  bool grows_back() const override { return false; }
  bool is_finished(const History& history) const override;

  Levers levers() const override { return levers_; }
  Limits limits() const override;
  StopRules stop_rules() const override;
  bool can_resume() const override { return options_.can_resume(); }
  bool heeds_warning(int signal) const override;
  bool is_saving() const override { return resumption_.is_being_written(); }

  std::vector<std::string> begin(const AttemptPlan& plan, const History& history) override;
  std::optional<Json> prepare(agent::Start& start, const AttemptPlan& plan, const RankPlace& place,
                              const History& history) override;

  bool review(const AttemptEvidence& evidence) override;
  void describe(FailedAttempt& attempt, const AttemptEvidence& evidence,
                const History& history) const override;
  std::string how_to_go_on(const Sizes& sizes) const override;
  std::vector<std::string> carry_out(const FailedAttempt& attempt, const AttemptEvidence& evidence) override;

 protected:
  // In this launch.
  std::int64_t restarts() const { return restarts_; }

 private:
  Filling filling_for(const AttemptPlan& plan, const RankPlace& place) const;
  fs::path filled_template(const AttemptPlan& plan) const;
  Words command_for(const AttemptPlan& plan, const RankPlace& place) const;
  // Of an attempt that began then, and lasted so long.
  SavedWork saved_work(double began, double seconds) const;

  const Job& job_;
  ScriptOptions options_;
  Levers levers_;
  Resumption resumption_{options_};
  std::int64_t restarts_ = 0;
  bool expands_segments_ = false;

  AttemptPlan plan_{};  // of the last attempt
  Position position_;   // that it printed last
  Position furthest_;   // that any printed
};

}  // namespace rebatch
