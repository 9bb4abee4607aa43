// Compares a model's gradient on a GPU with the CPU's, to find a kernel that computes wrongly.
#pragma once

#include "trainers/engine/state.h"
#include "trainers/engine/training_job.h"

namespace rebatch {

struct Comparison {
  enum class Outcome { kAgrees, kDiffers, kNotMade };

  Outcome outcome;
  std::string text;  // a sentence for the user
};

struct ComparedParts {
  const TrainingJob& job;
  const Dataset& data;
  Sampler sampler;
  Model& model;  // on the GPU
  TrainingState& state;
  Device& gpu;
  Device& cpu;  // its guard keeps the comparison within the host's memory
};

// On a tiny batch, in strict fp32. It leaves the weights and LibTorch's generators as they were, and TF32
// off. `worked` is called as it goes on, also from another thread.
Comparison compare_with_cpu(const ComparedParts& parts, const std::function<void()>& worked);

}  // namespace rebatch
