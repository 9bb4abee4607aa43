#pragma once

#include <ATen/core/Tensor.h>

namespace rebatch {

// Normalises each channel of each `group` of [examples, channels, height, width], scales and shifts it, and
// applies a leaky ReLU. The examples are whole groups. `scale` and `shift` are fp32, and are [channels] or
// [groups * channels]. If given, `moments` is fp32 [2, groups, channels] of zeros, and gets the mean and the
// unbiased variance.
at::Tensor normalise_and_rectify(const at::Tensor& images, std::int64_t group, const at::Tensor& scale,
                                 const at::Tensor& shift, double epsilon, double slope,
                                 const at::Tensor& moments = {});

}  // namespace rebatch
