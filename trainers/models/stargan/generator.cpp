#include "trainers/models/stargan/generator.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <numeric>

#include "trainers/nn/normalise.h"
#include "trainers/nn/rounding.h"
#include "trainers/nn/upload.h"

namespace rebatch::stargan {
namespace {

constexpr std::int64_t kCodeSide = 16;
constexpr std::size_t kBottleneckBlocks = 2;

// For an input that is `growth` times too large.
at::Tensor instance_norm_act(const at::Tensor& input, const Layer& affine, double growth) {
  constexpr double kEpsilon = 1e-5;
  return normalise_and_rectify(input, 1, affine.weight, affine.bias, kEpsilon * growth * growth, kSlope);
}

Tensors block_inputs(const at::Tensor& signal, const Layer& norm1, const Layer& norm2) {
  return {signal, norm1.weight, norm1.bias, norm2.weight, norm2.bias};
}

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

// Every path from a bias other than the last leads through a norm, which takes it out again. So those biases
// are left out. Their gradient would be rounding noise, which Adam would turn into steps.
Generator::Generator(const GeneratorWeights& weights, at::ScalarType type, const Context& context)
    : weights_(weights),
      context_(context),
      from_rgb_(Layer{weights.from_rgb.weight}.convolution(type)),
      to_rgb_(weights.to_rgb.convolution(type)) {
  const auto prepare = [&](const GeneratorWeights::Block& block, const auto& resizing) {
    const double growth = growth_after(encode_.size() + decode_.size());
    const Layer first{block.conv1.weight};
    const Layer second{rounded(block.conv2.weight, type, at::MemoryFormat::ChannelsLast, growth)};
    return Block{block.resizes ? resizing(first.weight, first.bias, type) : first.convolution(type),
                 second.convolution(type), block.conv1x1.convolution(type), block.resizes, growth};
  };
  for (const auto& block : weights.encode) encode_.push_back(prepare(block, Convolution::then_halved));

  Tensors maps;
  Tensors biases;
  for (const auto& block : weights.decode) {
    decode_.push_back(prepare(block, Convolution::after_doubling));
    for (const Layer& norm : {block.norm1, block.norm2}) {
      maps.push_back(norm.weight);
      biases.push_back(norm.bias);
      styled_widths_.push_back(norm.bias.numel() / 2);
    }
  }
  from_style_ = {at::cat(maps), at::cat(biases)};
}

// One product gives all of them, side by side. One more kernel sorts its values, first the scales and then
// the shifts, so that each is contiguous as a norm needs it.
std::vector<Layer> Generator::norms_for(const at::Tensor& styles) const {
  const at::Tensor all = from_style_.linear(styles);
  const std::int64_t examples = all.size(0);
  std::vector<std::int32_t> order(all.numel());
  auto next = order.begin();
  for (const int half : {0, 1}) {
    std::int64_t first = 0;
    for (const std::int64_t width : styled_widths_) {
      for (std::int64_t example = 0; example < examples; ++example, next += width) {
        std::iota(next, next + width, example * all.size(1) + first + half * width);
      }
      first += 2 * width;
    }
  }
  const Tensors halves = all.flatten().index_select(0, upload(order, all.device())).chunk(2);

  std::vector<std::int64_t> sizes = styled_widths_;
  for (std::int64_t& size : sizes) size *= examples;
  const Tensors scales = (halves[0] + 1).split_with_sizes(sizes);
  const Tensors shifts = halves[1].split_with_sizes(sizes);
  std::vector<Layer> norms(sizes.size());
  for (std::size_t i = 0; i < norms.size(); ++i) norms[i] = {scales[i], shifts[i]};
  return norms;
}

at::Tensor Generator::Block::main_path(const Tensors& given) const {
  const at::Tensor hidden = conv1(instance_norm_act(given[0], {given[1], given[2]}, growth));
  return conv2(instance_norm_act(hidden, {given[3], given[4]}, 1));
}

// In both, the 1x1 convolution runs at the smaller size, for the same result.
at::Tensor Generator::Block::encode(const Tensors& given) const {
  const at::Tensor shortcut = resizes ? at::avg_pool2d(given[0], 2) : given[0];
  return main_path(given).add_(conv1x1 ? conv1x1(shortcut) : shortcut);
}

at::Tensor Generator::Block::decode(const Tensors& given) const {
  const at::Tensor main = main_path(given);
  const at::Tensor shortcut = conv1x1 ? conv1x1(given[0]) : given[0];
  return main.add_(resizes ? at::upsample_nearest2d(shortcut, main.sizes().slice(2)) : shortcut);
}

at::Tensor Generator::encode(const at::Tensor& images) const {
  at::Tensor signal = from_rgb_(images);
  for (std::size_t i = 0; i < encode_.size(); ++i) {
    const auto through = [block = encode_[i]](const Tensors& given) { return block.encode(given); };
    signal = recomputed(context_, through,
                        block_inputs(signal, weights_.encode[i].norm1, weights_.encode[i].norm2));
  }
  return signal;
}

at::Tensor Generator::decode(const at::Tensor& code, const at::Tensor& styles) const {
  const std::vector<Layer> norms = norms_for(styles);
  at::Tensor signal = code;
  for (std::size_t i = 0; i < decode_.size(); ++i) {
    const auto through = [block = decode_[i]](const Tensors& given) { return block.decode(given); };
    signal = recomputed(context_, through, block_inputs(signal, norms[2 * i], norms[2 * i + 1]));
  }
  const double growth = growth_after(encode_.size() + decode_.size());
  return to_rgb_(instance_norm_act(signal, weights_.last_norm, growth)).to(at::kFloat);
}

}  // namespace rebatch::stargan
