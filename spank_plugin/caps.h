#pragma once

#include <optional>

#include "spank_plugin/grant.h"

// The variables through which frameworks take a cap on GPU memory.
namespace rebatch::plugin {

// What each process may allocate on a GPU.
struct Cap {
  Bytes bytes = 0;
  Bytes total = 0;  // the GPU's size as CUDA will report it; 0 if unknown
  std::vector<std::string> uuids;
};

// Takes out the caps that the plugin set for an outer step or job, which were for another share or GPU.
void remove_own_caps(Environment& environment);

// Adds caps, and lowers the user's own where they are higher. Returns false if the user's
// PYTORCH_CUDA_ALLOC_CONF keeps PyTorch's cap from taking effect.
bool add_caps(Environment& environment, const Cap& cap, bool old_torch);

}  // namespace rebatch::plugin
