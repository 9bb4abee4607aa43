// What `rebatch doctor --job` asks of rebatch-train on a node with a GPU.
#pragma once

#include "common/job/message.h"

namespace rebatch::gpu_trial {

// Compares each built-in model's gradient with the CPU's.
inline constexpr const char* kCheckModels = "doctor-models";
// Times a sum over the tasks of an srun. Its argument is an empty file that they all can write and read.
inline constexpr const char* kTimeReduction = "doctor-reduction";

// On standard output: one for each model, or one for the reduction.
struct Tried {
  bool made;  // false if something kept the trial from running
  bool passed;
  std::string text;
  REBATCH_MESSAGE(Tried, made, passed, text)
};

}  // namespace rebatch::gpu_trial
