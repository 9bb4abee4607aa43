// For recurrences of a model's own, which autograd follows step by step. They work on any device, take and
// give fp32, and have a first derivative only.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace rebatch::kernels {

// A linear map for the steps of one pass. It rounds and lays out its weight once, to the type that autocast
// has when it is made, and takes the weight's gradient from many steps in one product.
class LoopLinear {
 public:
  // [outputs, inputs]: a parameter, or a function of some.
  explicit LoopLinear(const at::Tensor& weight);

  // [..., inputs] to [..., outputs]. `start`, a bias or earlier sums, is added.
  at::Tensor operator()(const at::Tensor& input, const at::Tensor& start = {}) const;

 private:
  class Weight;
  class Use;

  std::shared_ptr<Weight> weight_;
};

// The output and the cell, from the cell before and two sums of [examples, 4 * hidden] that include the
// biases.
std::pair<at::Tensor, at::Tensor> lstm_step(const at::Tensor& input_sums, const at::Tensor& state_sums,
                                            const at::Tensor& cell);

}  // namespace rebatch::kernels
