#include "trainers/models/stargan/generator.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "trainers/nn/backward.h"
#include "trainers/nn/normalise.h"

namespace rebatch::stargan {
namespace {

constexpr std::int64_t kCodeSide = 16;
constexpr std::size_t kBottleneckBlocks = 2;

at::Tensor instance_norm_act(const at::Tensor& input, const Layer& affine) {
  constexpr double kEpsilon = 1e-5;
  return normalise_and_rectify(input, 1, affine.weight, affine.bias, kEpsilon, kSlope);
}

Layer styled(const Layer& map, const at::Tensor& styles) {
  const Tensors halves = map.linear(styles).chunk(2, 1);
  return {halves[0] + 1, halves[1]};
}

// Every path from a bias other than the last leads through a norm, which takes it out again. So it changes no
// result, and its gradient would be rounding noise, which Adam would turn into steps.
Layer without_bias(const Layer& layer) { return {layer.weight}; }

}  // namespace

GeneratorWeights::GeneratorWeights(const Scope& scope, const Architecture& architecture) {
  std::vector<std::int64_t> widths = architecture.widths_down_to(kCodeSide);
  widths.insert(widths.end(), kBottleneckBlocks, widths.back());
  const std::size_t blocks = widths.size() - 1;

  from_rgb = scope.convolution("from_rgb", 3, widths.front(), 3);
  for (std::size_t i = 0; i < blocks; ++i) {
    const std::string key = fmt::format("encode.{}.", i);
    const std::int64_t in = widths[i];
    const std::int64_t out = widths[i + 1];
    encode.push_back({scope.norm(key + "norm1", in), scope.convolution(key + "conv1", in, in, 3),
                      scope.norm(key + "norm2", in), scope.convolution(key + "conv2", in, out, 3),
                      scope.shortcut(key + "conv1x1", in, out), i < blocks - kBottleneckBlocks});
  }
  for (std::size_t i = 0; i < blocks; ++i) {
    const std::string key = fmt::format("decode.{}.", i);
    const std::int64_t in = widths[blocks - i];
    const std::int64_t out = widths[blocks - i - 1];
    decode.push_back({scope.linear(key + "norm1.fc", architecture.style_dim, 2 * in),
                      scope.convolution(key + "conv1", in, out, 3),
                      scope.linear(key + "norm2.fc", architecture.style_dim, 2 * out),
                      scope.convolution(key + "conv2", out, out, 3), scope.shortcut(key + "conv1x1", in, out),
                      i >= kBottleneckBlocks});
  }
  last_norm = scope.norm("to_rgb.0", widths.front());
  to_rgb = scope.convolution("to_rgb.2", widths.front(), 3, 1);
}

Generator::Generator(const GeneratorWeights& weights, at::ScalarType type, const Context& context)
    : context_(context),
      from_rgb_(without_bias(weights.from_rgb).convolution(type)),
      last_norm_(weights.last_norm),
      to_rgb_(weights.to_rgb.convolution(type)) {
  const auto prepare = [type](const GeneratorWeights::Block& block, const auto& resizing) {
    const Layer first = without_bias(block.conv1);
    return Block{block.norm1,
                 block.resizes ? resizing(first.weight, first.bias, type) : first.convolution(type),
                 block.norm2,
                 without_bias(block.conv2).convolution(type),
                 block.conv1x1.convolution(type),
                 block.resizes};
  };
  for (const auto& block : weights.encode) encode_.push_back(prepare(block, Convolution::then_halved));
  for (const auto& block : weights.decode) decode_.push_back(prepare(block, Convolution::after_doubling));
}

// In both, the 1x1 convolution runs at the smaller size, for the same result.
at::Tensor Generator::Block::encode(const at::Tensor& input) const {
  const at::Tensor shortcut = resizes ? at::avg_pool2d(input, 2) : input;
  return join_paths(conv2(instance_norm_act(conv1(instance_norm_act(input, norm1)), norm2)),
                    conv1x1 ? conv1x1(shortcut) : shortcut);
}

at::Tensor Generator::Block::decode(const at::Tensor& input, const at::Tensor& styles) const {
  const at::Tensor main =
      conv2(instance_norm_act(conv1(instance_norm_act(input, styled(norm1, styles))), styled(norm2, styles)));
  const at::Tensor shortcut = conv1x1 ? conv1x1(input) : input;
  return join_paths(main, resizes ? at::upsample_nearest2d(shortcut, main.sizes().slice(2)) : shortcut);
}

at::Tensor Generator::encode(const at::Tensor& images) const {
  at::Tensor signal = from_rgb_(images);
  for (const Block& block : encode_) {
    signal = recomputed(context_, [block](const Tensors& in) { return block.encode(in[0]); }, {signal});
  }
  return signal;
}

at::Tensor Generator::decode(const at::Tensor& code, const at::Tensor& styles) const {
  at::Tensor signal = code;
  for (const Block& block : decode_) {
    signal = recomputed(context_, [block](const Tensors& in) { return block.decode(in[0], in[1]); },
                        {signal, styles});
  }
  return to_rgb_(instance_norm_act(signal, last_norm_)).to(at::kFloat);
}

}  // namespace rebatch::stargan
