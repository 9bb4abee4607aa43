// Dropout that depends on each example's draw, and not on the micro-batch. `purpose` and `index` (a layer, a
// time step) keep masks apart. An example's values are drawn in row-major order, so padding may lengthen its
// first dimension, and no other, without changing them.
#pragma once

#include "trainers/engine/model.h"

namespace rebatch {

// [draws, shape...] of bool: true where a value is kept. It is the same on every device.
at::Tensor dropout_mask(std::span<const Draw> draws, at::IntArrayRef shape, double rate,
                        std::uint64_t purpose, std::uint64_t index = 0, at::Device device = at::kCPU);

// Zeroes a share `rate` of [examples, ...] and scales up the rest, also outside training: the caller decides.
at::Tensor dropout(const at::Tensor& input, const Context& context, double rate, std::uint64_t purpose,
                   std::uint64_t index = 0);

}  // namespace rebatch
