#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <memory>

#include "trainers/engine/collective/collective.h"
#include "trainers/engine/collective/placement.h"

namespace rebatch {

// On the GPU's default stream.
// NCCL has no timeout of its own: a call that takes longer than `patience` counts as a peer's failure.
std::unique_ptr<Collective> nccl_collective(const Placement& placement, const ShareBytes& share,
                                            c10::DeviceIndex gpu, std::chrono::seconds patience);

}  // namespace rebatch
