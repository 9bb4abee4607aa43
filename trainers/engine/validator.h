#pragma once

#include "trainers/engine/collective/team.h"
#include "trainers/engine/pass.h"

namespace rebatch {

// Scores the model on a data set, each rank its part. Its batch size is its own, and each rank's own: an
// allocation that fails here never shrinks training.
class Validator {
 public:
  Validator(Model& model, Team& team, Passes& passes, Channel& channel, std::int64_t batch)
      : model_(model), team_(team), passes_(passes), channel_(channel), batch_(batch) {}

  double mean_loss(const Dataset& data);

 private:
  double summed_loss(Batch examples, const Dataset& data, std::int64_t first);

  Model& model_;
  Team& team_;
  Passes& passes_;
  Channel& channel_;
  std::int64_t batch_;
};

}  // namespace rebatch
