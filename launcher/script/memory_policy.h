// What to do when a script runs out of memory. Symptoms choose which size falls first and how far, and only
// the failure of the least sizes stops a run.
#pragma once

#include "launcher/diagnosis/symptoms.h"
#include "launcher/policy/policy.h"

namespace rebatch {

// What the launcher can change in a script.
struct Levers {
  bool micro = false;
  bool accumulate = false;  // without it the global batch shrinks with the micro-batch
  bool eval = false;
  bool eval_follows = false;  // the user chose no size for it, so it never exceeds the micro-batch
  bool workers = false;
  bool allocator = false;  // PyTorch's, towards expandable segments
};

// An attempt that ran out of memory.
struct Trial {
  Death death;
  Sizes sizes;
  Symptoms symptoms;
  bool progress = false;  // a restart goes on from further than this attempt did
  bool stepped = false;   // it printed a step
};

struct Remedy {
  Decision decision;
  bool expand_segments = false;
};

constexpr bool is_memory(Cause cause) { return is_oom(cause) || cause == Cause::kShmFull; }

// `trials` ends with the attempt that has just died, and only its first may have made progress.
Remedy remedy_for(const std::vector<Trial>& trials, const BatchPlan& plan, const Levers& levers);

}  // namespace rebatch
