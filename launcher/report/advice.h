// What to ask for the next time that the same job is run.
#pragma once

#include "launcher/run_folder/history.h"

namespace rebatch {

// What the run needed at its latest size.
struct Need {
  std::int64_t micro_batch = 0;
  std::int64_t world_size = 0;
  std::int64_t ranks_per_node = 1;
  MemoryUse host;  // the peak on a node
  MemoryUse rank;  // rank 0's peak on its device
  bool on_gpu = false;
  bool recomputed = false;  // activations, which lowered the peaks
  std::string ran_out;      // the cause, if memory ran out at this size too
};

struct Advice {
  std::optional<Bytes> host_memory;  // for --mem
  std::optional<Bytes> gpu_memory;
  std::optional<std::int64_t> micro_batch;
  std::optional<std::int64_t> eval_batch;  // these two only if they had to shrink
  std::optional<std::int64_t> workers;
  std::vector<std::string> reasons;  // sentences
};

// `first` and `last` are the sizes that the run began and ended with.
Advice advise(const Need& need, const Sizes& first, const Sizes& last, bool is_sized);

// As Slurm takes it: "12G".
std::string slurm_size(Bytes size);

}  // namespace rebatch
