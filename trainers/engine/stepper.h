#pragma once

#include "trainers/engine/accumulator.h"

namespace rebatch {

// They travel with the gradient, so all ranks act on them after the same step. Any one rank can raise them.
struct Requests {
  bool stop = false;
  bool checkpoint = false;
  bool snapshot = false;
};

// Of one update, over the global batch.
struct Gradient {
  double loss = 0;
  std::vector<double> norms;  // one for each of the update's optimisers
  std::int64_t micro_batch = 0;
  Accumulator::Counts counts;  // of all ranks
  Requests requests;

  double squared_norm() const;
  bool is_finite() const { return std::isfinite(loss) && std::isfinite(squared_norm()); }
};

// Computes the gradient of a global batch, at whatever micro-batch fits. Every rank runs the same
// collectives whatever happens: one that ran out of memory takes part with a flag raised, and all start over.
class Stepper {
 public:
  Stepper(Model& model, TrainingState& state, Team& team, Device& device, Passes& passes, Channel& channel,
          const Job& job, const protocol::Assignment& assignment);

  // `requests` is asked just before the reduction.
  Gradient compute(const Share& share, std::size_t update, const std::function<Requests()>& requests);

 private:
  using Riders = std::array<float, TrainingState::kRiders>;

  std::int64_t proposal_after(const Share& share, std::size_t update) const;
  std::vector<double> reduce(std::size_t update, Riders& riders);
  void resize(std::int64_t proposal, std::size_t update, const std::optional<Miss>& miss);

  TrainingState& state_;
  Team& team_;
  Device& device_;
  Channel& channel_;
  BatchPlan plan_;
  std::int64_t micro_;
  at::Tensor on_host_;                     // the riders, and then the gradient's norms
  std::vector<Accumulator> accumulators_;  // one for each update, since their needs differ
};

}  // namespace rebatch
