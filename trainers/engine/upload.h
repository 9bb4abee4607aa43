// Examples go to a GPU in one copy a pass, which the host does not wait for.
#pragma once

#include "trainers/engine/device.h"
#include "trainers/engine/model.h"

namespace rebatch {

// On any thread: moves the examples' tensors, in order, into one transfer buffer. For the CPU it does
// nothing.
void gather_for_upload(std::vector<Example>& examples, const Device& device);

// `batch` is some consecutive examples of those that were gathered together.
std::vector<Example> upload(Batch batch, at::Device device);

}  // namespace rebatch
