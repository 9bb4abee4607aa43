// What happens after an attempt has died. Nothing here reads a file, a clock or a variable.
//
// Two rules hold for every decision, and tests/launcher/decide_test.cpp checks them over random histories.
//   Do no harm. No move costs results that the job would have kept without rebatch. Where the safe move is
//   not known, the run stops. Say only what was seen. A worker's own report outranks a guess from its output.
//   A guess may choose which size falls first, but it never stops a run that a smaller size would save, and
//   never leads to an older state.
#pragma once

#include "common/job/batch_plan.h"
#include "launcher/cause/symptoms.h"
#include "launcher/run_folder/events.h"

namespace rebatch {

// What the launcher can change for the next attempt.
struct Levers {
  bool micro = false;
  bool accumulate = false;         // without it the global batch shrinks with the micro-batch
  bool only_by_variables = false;  // the command has no placeholder, so the script may never learn of either
  bool eval = false;
  bool eval_follows = false;  // the user chose no size for it, so it never exceeds the micro-batch
  bool workers = false;       // data loaders
  bool allocator = false;     // PyTorch's, towards expandable segments
  bool recompute = false;     // activations
};

struct Limits {
  std::int64_t max_restarts = 0;  // in a row without progress; those that shrank something do not count
  // As torchrun does: any failure is restarted at once, and every restart counts.
  bool restarts_any_failure = false;
  std::int64_t min_nodes = 1;
  // If every rank needs an equal share: the global batch that they must divide, or 0 if the user gave none.
  std::optional<std::int64_t> batch_to_divide;
  double restart_window = 0;  // seconds of work that a start from nothing may cost
};

// What stands between an attempt's work and a start from nothing.
struct SavedWork {
  bool can_resume = true;
  // A checkpoint that the script wrote, although nothing matches `pattern`.
  std::optional<std::string> stray;
  std::string pattern;
};

// The checkpoint that the launcher chose for an attempt which then wrote none of its own.
struct GivenCheckpoint {
  std::string path;
  LoadFailure failure = LoadFailure::kNone;
  std::optional<std::string> older;  // a whole one that could take its place
  // Of the attempt that wrote it, if that was one of this run.
  std::optional<std::int64_t> world;
  std::optional<std::int64_t> micro;
};

struct Decision {
  enum class Action { kRestart, kRequeue, kFail };

  Action action;
  Sizes sizes;
  std::string reason;  // one plain clause: what is done, or what would help
  double delay = 0;    // seconds before a restart
  bool expands_segments = false;
  bool goes_back = false;          // to GivenCheckpoint::older, once a copy of the newer one is safe
  bool only_from_nothing = false;  // it stops because a restart would lose the attempt's work
};

struct FailedAttempt {
  Death death;
  Sizes sizes;
  double seconds = 0;
  bool progress = false;  // the next attempt starts from further on than this one did
  bool stepped = false;   // it printed a step
  Symptoms symptoms;
  SavedWork saved;
  std::optional<GivenCheckpoint> checkpoint;
  std::optional<Decision> decision;  // none yet for the newest
};

struct Situation {
  std::vector<FailedAttempt> attempts;  // of this launch; the last has just died
  Levers levers;
  Limits limits;
  BatchPlan plan;  // of the last attempt
  std::int64_t nodes_left = 1;
  std::int64_t ranks_left = 1;
  bool has_lost_nodes = false;  // in this launch, so a requeue would bring more
  std::optional<Bytes> host_limit;
  Bytes host_peak = 0;  // the most that a node's workers were seen to hold
};

Decision decide(const Situation& now);

// Why an attempt that lasted so long must not be followed by another, if there is a reason.
std::optional<std::string> danger_to_results(const SavedWork& saved, double seconds, const Limits& limits);

// Three quarters, rounded up.
constexpr std::int64_t default_min_nodes(std::int64_t nodes) { return (3 * nodes + 3) / 4; }

// `earlier` counts the allocations just before this one that brought no progress.
constexpr bool may_requeue(bool progress, std::int64_t earlier) { return progress || earlier < 1; }

// How long before the time limit to stop, for workers that take `seconds_to_stop` to end a step and save.
double time_limit_margin(double limit, double seconds_to_stop);

}  // namespace rebatch
