// LSTM and GRU layers over [time, examples, channels]. They run in the input's type, whatever autocast says:
// it would give cuDNN fp16, whose gradients need scaling.
#pragma once

#include <span>
#include <vector>

#include "trainers/kernels/lstm.h"

namespace rebatch {

// cuDNN refuses more in one call. lstm_layer() takes any number, and a caller of Gru must keep to this.
inline constexpr std::int64_t kMostRecurrentSteps = 65535;

// One layer with one direction or two. With a `state`, a layer of one direction goes on from it and leaves it
// at the end, without gradients.
at::Tensor lstm_layer(const at::Tensor& input, std::span<const kernels::LstmWeights> directions,
                      kernels::LstmState* state = nullptr);

// For one pass, however often it is called: making it rounds the weights.
class Gru {
 public:
  // `parameters` are in torch.nn.GRU's order.
  Gru(const std::vector<at::Tensor>& parameters, at::ScalarType type, bool both_ways = false);

  // The last layer's state after each step. `start` is [layers * directions, examples, hidden], or zeros.
  at::Tensor operator()(const at::Tensor& input, const at::Tensor& start = {}) const;

 private:
  std::vector<at::Tensor> weights_;
  bool both_ways_;
};

}  // namespace rebatch
