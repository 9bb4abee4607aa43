#pragma once

#include <map>

#include "common/job/batch_plan.h"
#include "common/size.h"

namespace rebatch {

// Chooses micro-batch sizes from what passes were seen to need. It only decides.
class Sizer {
 public:
  Sizer(BatchPlan plan, std::int64_t ceiling) : plan_(plan), ceiling_(ceiling) {}

  void fitted(std::int64_t micro, Bytes peak);
  // `need` is a lower bound.
  void failed(std::int64_t micro, Bytes need);

  // A size worth one trial pass before choosing what follows a failure at `micro`.
  std::optional<std::int64_t> probe(std::int64_t micro, Bytes budget) const;
  // What to try after a failure at `micro`; `failures` counts those of this step.
  std::int64_t shrunk(std::int64_t micro, Bytes budget, int failures) const;
  // `micro` itself, until a larger size has been safe for a while.
  std::int64_t grown(std::int64_t micro, Bytes budget) const;

  void stepped() { ++calm_steps_; }
  void resized(std::int64_t from, std::int64_t to);

  // Zero until something is known.
  Bytes predicted(std::int64_t micro) const;

 private:
  std::int64_t next_trial(std::int64_t micro, Bytes budget) const;
  std::int64_t largest_fit(std::int64_t most, Bytes budget) const;

  BatchPlan plan_;
  std::int64_t ceiling_;
  std::map<std::int64_t, Bytes> peaks_;
  std::map<std::int64_t, Bytes> needs_;
  std::int64_t calm_steps_ = 0;
  std::int64_t patience_ = 8;
  bool grew_last_ = false;
};

}  // namespace rebatch
