#pragma once

#include <csignal>
#include <set>

#include "launcher/policy/decide.h"
#include "launcher/run_folder/history.h"
#include "launcher/step/step.h"

namespace rebatch {

struct AttemptPlan {
  std::int64_t number;
  BatchPlan batch;
  Sizes sizes;
  std::int64_t nodes;
  // Where the ranks can meet: rank 0's node, and a port that was free there a moment ago.
  std::string master_address;
  int master_port = 0;
};

// The variables that every worker gets: torchrun's names, and rebatch's own.
std::map<std::string, std::string> rank_environment(const AttemptPlan& plan, const RankPlace& place);

// How the workers are stopped, and what warns them.
struct StopRules {
  agent::StopBy by;
  int warning_signal = 0;   // on which a script saves; 0 if there is none
  std::string checkpoints;  // a glob for what a script may be in the middle of writing
  // As torchrun does: these signals are passed on as they are and end the run, SIGUSR1 and SIGUSR2 otherwise
  // mean nothing, and after a death the other workers get SIGTERM and the job's grace too.
  std::optional<std::set<int>> passed_on;
};

// What the ranks run: their arguments and environment, how they stop, and what can be changed in them. It
// makes no decision, and the coordinator is the same for all kinds.
class Workload {
 public:
  virtual ~Workload() = default;

  // Such ranks need a new step for each attempt, unless there is only one.
  virtual bool needs_mpi() const = 0;
  virtual BatchPlan batch_plan(std::int64_t world) const = 0;
  // 0 if it is not known.
  virtual std::int64_t global_batch(const AttemptPlan& plan) const { return plan.batch.global; }
  virtual std::int64_t first_workers() const { return 0; }
  // Equal for jobs that need the same memory at the same sizes.
  virtual std::string footprint() const = 0;
  // Only a workload that grows back by itself may start a new run folder at the sizes of an earlier one.
  virtual bool grows_back() const = 0;
  // Throws UserError if the folder holds a run that this one cannot go on with.
  virtual bool is_finished(const History& history) const = 0;

  virtual Levers levers() const = 0;
  // Those that are its own, and not the job's.
  virtual Limits limits() const { return {}; }
  virtual StopRules stop_rules() const = 0;
  virtual bool can_resume() const { return true; }
  // Whether to stop for a requeue on this signal; 0 stands for the time limit.
  virtual bool heeds_warning(int signal) const { return signal != SIGUSR2; }
  // Whether the newest checkpoint is unfinished and still growing.
  virtual bool is_saving() const { return false; }

  // Before each attempt. Returns lines for the user; throws UserError if there must be no attempt.
  virtual std::vector<std::string> begin(const AttemptPlan& /*plan*/, const History& /*history*/) {
    return {};
  }
  // `start` comes with the rank's variables and log. Returns the worker's first message, if it takes any.
  virtual std::optional<Json> prepare(agent::Start& start, const AttemptPlan& plan, const RankPlace& place,
                                      const History& history) = 0;

  // After each attempt that did not finish: whether it made progress that the run's events do not show.
  virtual bool review(const AttemptEvidence& /*evidence*/) { return false; }
  // Adds what only the workload knows of an attempt that died.
  virtual void describe(FailedAttempt& /*attempt*/, const AttemptEvidence& /*evidence*/,
                        const History& /*history*/) const {}
  // The commands with which the user can start again from nothing, at those sizes.
  virtual std::string how_to_go_on(const Sizes& /*sizes*/) const { return ""; }
  // Does its part of a decision. Returns lines for the user; throws UserError if there must be no restart.
  virtual std::vector<std::string> carry_out(const FailedAttempt& /*attempt*/,
                                             const AttemptEvidence& /*evidence*/) {
    return {};
  }
};

}  // namespace rebatch
