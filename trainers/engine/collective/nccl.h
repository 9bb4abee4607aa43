#pragma once

#include <chrono>
#include <memory>

#include "trainers/engine/collective/collective.h"
#include "trainers/engine/collective/placement.h"

struct CUstream_st;

namespace rebatch {

// All that the NCCL calls need of CUDA, so that they can be tested on host memory.
struct NcclStream {
  CUstream_st* handle;
  std::function<bool()> finished;
  std::function<void()> mark = [] {};                             // the end of the work so far
  std::function<bool()> is_short_of_mark = [] { return false; };  // for any thread
};

// NCCL has no timeout of its own: a call that takes longer than `patience` counts as a peer's failure.
std::unique_ptr<Collective> nccl_collective(const Placement& placement, const ShareBytes& share,
                                            NcclStream stream, std::chrono::seconds patience);

}  // namespace rebatch
