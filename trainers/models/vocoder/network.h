#pragma once

#include "trainers/models/vocoder/options.h"
#include "trainers/nn/parameter_list.h"

namespace rebatch::vocoder {

// `frames` is [examples, frames, bands].
class Network {
 public:
  explicit Network(const Architecture& shape);

  const ParameterList& parameters() const { return list_; }

  // The cross-entropies of all codes but each example's first.
  at::Tensor summed_loss(const at::Tensor& frames, const at::Tensor& codes, const Context& context) const;
  // [examples, frames * hop] of codes. Each takes one number from its example's stream.
  at::Tensor generate(const at::Tensor& frames, std::span<Random> randoms) const;

 private:
  struct Linear {
    at::Tensor weight;
    at::Tensor bias;
  };
  class Pass;
  class CudnnPass;

  at::Tensor condition(const at::Tensor& frames, at::ScalarType type) const;

  Architecture shape_;
  ParameterList list_;
  // GRUs' tensors are in torch.nn.GRU's order.
  std::vector<at::Tensor> encoder_;
  at::Tensor embedding_;
  std::vector<at::Tensor> rnn_;
  Linear fc1_;
  Linear fc2_;
};

}  // namespace rebatch::vocoder
