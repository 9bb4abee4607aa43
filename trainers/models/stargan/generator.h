#pragma once

#include "trainers/models/stargan/layers.h"
#include "trainers/models/stargan/options.h"
#include "trainers/nn/backward.h"

namespace rebatch::stargan {

// Under the reference's names. A norm of the encoder is a scale and a shift, and one of the decoder the
// linear map that makes those of a style.
struct GeneratorWeights {
  struct Block {
    Layer norm1;
    Layer conv1;
    Layer norm2;
    Layer conv2;
    Layer conv1x1;
    bool resizes;
  };

  GeneratorWeights(const Scope& scope, const Architecture& architecture);

  Layer from_rgb;
  std::vector<Block> encode;
  std::vector<Block> decode;
  Layer last_norm;
  Layer to_rgb;
};

// G, for one pass. The encoder knows no style, so one code serves several.
class Generator {
 public:
  Generator(const GeneratorWeights& weights, at::ScalarType type, const Context& context);

  at::Tensor encode(const at::Tensor& images) const;
  // In fp32.
  at::Tensor decode(const at::Tensor& code, const at::Tensor& styles) const;
  at::Tensor operator()(const at::Tensor& images, const at::Tensor& styles) const {
    return decode(encode(images), styles);
  }

 private:
  struct Block {
    Convolution conv1;
    Convolution conv2;
    Convolution conv1x1;
    bool resizes;
    double growth;  // of its input

    // Each takes the input, and then the scale and the shift of each norm.
    at::Tensor encode(const Tensors& given) const;
    at::Tensor decode(const Tensors& given) const;
    at::Tensor main_path(const Tensors& given) const;
  };

  // The scale and the shift of each of the decoder's norms.
  std::vector<Layer> norms_for(const at::Tensor& styles) const;

  const GeneratorWeights& weights_;
  Context context_;
  Convolution from_rgb_;
  std::vector<Block> encode_;
  std::vector<Block> decode_;
  Convolution to_rgb_;
  Layer from_style_;                         // the maps of all the decoder's norms, one below the other
  std::vector<std::int64_t> styled_widths_;  // of those norms
};

}  // namespace rebatch::stargan
