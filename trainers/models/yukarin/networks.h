// The pair of Isola et al., "Image-to-Image Translation with Conditional Adversarial Networks" (2017), under
// the key names of Become Yukarin. Tensors are [examples, 1, frames, bins].
#pragma once

#include "trainers/models/yukarin/options.h"
#include "trainers/nn/batch_norm.h"
#include "trainers/nn/convolution.h"

namespace rebatch::yukarin {

enum Optimiser : std::size_t { kPredictor, kDiscriminator };

struct Layer {
  at::Tensor weight;
  at::Tensor bias;
  Convolution::Shape shape;
  std::optional<BatchNorm> norm;

  // Without the bias, if there is a norm.
  at::Tensor convolve(const at::Tensor& input) const;
  // With the norm, if it has one, and a leaky ReLU.
  at::Tensor forward(const at::Tensor& input, const Context& context, double slope, int use = 0) const;
};

class Predictor {
 public:
  Predictor(ParameterList& list, const Size& size);

  // In fp32. Frames are a multiple of kFrameUnit.
  at::Tensor operator()(const at::Tensor& input, const Context& context) const;

 private:
  std::vector<Layer> encoder_;
  std::vector<Layer> decoder_;
};

class Discriminator {
 public:
  // The order in which a step shows them.
  enum Pair : int { kFake, kReal };

  Discriminator(ParameterList& list, const Size& size);

  // A map of logits, in fp32.
  at::Tensor operator()(const at::Tensor& input, const at::Tensor& output, const Context& context,
                        Pair pair) const;

 private:
  Layer of_input_;
  Layer of_output_;
  std::vector<Layer> inner_;
  Layer last_;
};

}  // namespace rebatch::yukarin
