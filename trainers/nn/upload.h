#pragma once

#include <ATen/core/Tensor.h>

namespace rebatch {

// A small tensor that the model made on the CPU, on `device`. A plain to() would wait for a GPU to finish all
// its work.
inline at::Tensor upload(const at::Tensor& tensor, at::Device device) {
  return device.is_cpu() ? tensor : tensor.pin_memory().to(device, /*non_blocking=*/true);
}

}  // namespace rebatch
