// A GRU as torch.nn.GRU has it, whose caller takes the products with the input. Sums and states are fp32.
#pragma once

#include <ATen/core/Tensor.h>

namespace rebatch::kernels {

// From [time, examples, 3 * hidden], with bias_ih, to the state after each step. On the CPU, with products of
// autocast's type. Backward adds to the two parameters' grad().
at::Tensor gru(const at::Tensor& input_sums, const at::Tensor& state, const at::Tensor& weight_hh,
               const at::Tensor& bias_hh);

// One step without gradients, on any device. Both sums are contiguous and have their biases.
void advance_gru(const at::Tensor& input_sums, const at::Tensor& state_sums, at::Tensor& state);

}  // namespace rebatch::kernels
