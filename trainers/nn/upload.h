#pragma once

#include <ATen/ops/empty.h>

#include <algorithm>
#include <vector>

namespace rebatch {

// Values that a model worked out on the host, as a tensor on `device`. at::tensor(values).to(device) would
// wait for a GPU to finish all its work.
template <typename T>
at::Tensor upload(const std::vector<T>& values, at::Device device) {
  const at::Tensor staged = at::empty({std::ssize(values)}, at::dtype<T>().pinned_memory(!device.is_cpu()));
  std::ranges::copy(values, staged.mutable_data_ptr<T>());
  return staged.to(device, /*non_blocking=*/true);
}

}  // namespace rebatch
