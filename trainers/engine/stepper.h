#pragma once

#include "trainers/engine/collective/team.h"
#include "trainers/engine/memory/sizer.h"
#include "trainers/engine/pass.h"
#include "trainers/engine/state.h"

namespace rebatch {

// They travel with the gradient, so all ranks act on them after the same step. Any one rank can raise them.
struct Requests {
  bool stop;
  bool checkpoint;
  bool snapshot;
};

struct Gradient {
  double loss;
  double norm;
  std::int64_t micro_batch;
  Requests requests;

  bool is_finite() const { return std::isfinite(loss) && std::isfinite(norm); }
};

// Computes the gradient of a global batch, at whatever micro-batch fits. Every rank runs the same
// collectives whatever happens: one that ran out of memory takes part with a flag raised, and all start over.
class Stepper {
 public:
  Stepper(Model& model, TrainingState& state, Team& team, Device& device, Passes& passes, Channel& channel,
          const Job& job, const protocol::Assignment& assignment);

  // `share` is this rank's part of `examples`. `requests` is asked just before the reduction.
  Gradient compute(Batch share, std::int64_t examples, const std::function<Requests()>& requests);

 private:
  struct Miss {
    std::int64_t micro;
    Bytes need;
  };

  std::optional<Miss> accumulate(Batch share, std::int64_t examples);
  std::optional<Miss> gather_statistics(Batch share);
  PassResult learn_from(Batch batch, std::int64_t examples);
  std::int64_t smaller_after(const Miss& miss, Batch share, int failures);
  void resize(std::int64_t proposal, const std::optional<Miss>& miss);

  Model& model_;
  TrainingState& state_;
  Team& team_;
  Device& device_;
  Passes& passes_;
  Channel& channel_;
  BatchPlan plan_;
  bool may_grow_;
  Sizer sizer_;
  std::int64_t micro_;
  int last_tries_ = 0;
  at::Tensor statistics_;
};

}  // namespace rebatch
