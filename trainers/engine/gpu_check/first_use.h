#pragma once

#include "trainers/engine/collective/team.h"
#include "trainers/engine/gpu_check/comparison.h"

namespace rebatch {

// All ranks call it together. For each kind of GPU on which this model and torch have not yet passed, one
// rank compares the gradient with the CPU's. That rank throws Fault if they differ.
void check_gpu_at_first_use(const TrainingJob& job, const Data& data, Model& model, TrainingState& state,
                            Device& gpu, Team& team, Channel& channel);

}  // namespace rebatch
