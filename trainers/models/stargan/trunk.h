// The layers that the style encoder and the discriminator have in common, and the discriminator.
#pragma once

#include "trainers/models/stargan/layers.h"
#include "trainers/models/stargan/options.h"

namespace rebatch::stargan {

struct TrunkWeights {
  struct Block {
    Layer conv1;
    Layer conv2;
    Layer conv1x1;
  };

  // Keys are numbered as in the reference's sequence, after `prefix`.
  TrunkWeights(const Scope& scope, const std::string& prefix, const Architecture& architecture);

  Layer from_rgb;
  std::vector<Block> blocks;
  Layer collapse;  // from 4x4 to one pixel
  std::int64_t features;
};

// How a pass treats the trunk's two kinds of layer.
struct Reading {
  std::function<at::Tensor(const at::Tensor&)> activate;
  at::Tensor bias_scale;          // one for each example; undefined for 1
  at::Tensor rounded_bias_scale;  // the same in the convolutions' type

  at::Tensor convolve(const Convolution& convolution, const at::Tensor& input) const;
  at::Tensor linear(const Layer& layer, const at::Tensor& input) const;
};

// For one pass.
class Trunk {
 public:
  Trunk(const TrunkWeights& weights, at::ScalarType type);

  // [examples, features], in fp32.
  at::Tensor features(const at::Tensor& images, const Context& context) const;
  at::Tensor features(const at::Tensor& images, const Context& context, const Reading& reading) const;

 private:
  struct Block {
    Convolution conv1;
    Convolution conv2;
    Convolution conv1x1;

    at::Tensor forward(const at::Tensor& input, const Reading& reading) const;
  };

  Convolution from_rgb_;
  std::vector<Block> blocks_;
  Layer collapse_;
};

struct DiscriminatorWeights {
  DiscriminatorWeights(const Scope& scope, const Architecture& architecture);

  TrunkWeights trunk;
  Layer head;
};

// D, for one pass.
class Discriminator {
 public:
  Discriminator(const DiscriminatorWeights& weights, at::ScalarType type)
      : trunk_(weights.trunk, type), head_(weights.head) {}

  at::Tensor logits(const at::Tensor& images, const at::Tensor& domains, const Context& context) const;
  // The sum over real images of softplus(-logit) and `lambda_reg` times their R1 penalty.
  at::Tensor real_loss(const at::Tensor& images, const at::Tensor& domains, double lambda_reg) const;

 private:
  at::Tensor read(const at::Tensor& images, const at::Tensor& domains, const Reading& reading) const;

  Trunk trunk_;
  Layer head_;
};

}  // namespace rebatch::stargan
