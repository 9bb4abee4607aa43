#include "trainers/models/stargan/trunk.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "trainers/nn/backward.h"
#include "trainers/nn/rounding.h"

namespace rebatch::stargan {
namespace {

constexpr std::int64_t kLastSide = 4;

at::Tensor leak(const at::Tensor& input) { return at::leaky_relu(input, kSlope); }

}  // namespace

TrunkWeights::TrunkWeights(const Scope& scope, const std::string& prefix, const Architecture& architecture) {
  const std::vector<std::int64_t> widths = architecture.widths_down_to(kLastSide);
  features = widths.back();
  from_rgb = scope.convolution(prefix + "0", 3, widths.front(), 3);
  for (std::size_t i = 1; i < widths.size(); ++i) {
    const std::string key = fmt::format("{}{}.", prefix, i);
    const std::int64_t in = widths[i - 1];
    blocks.push_back({scope.convolution(key + "conv1", in, in, 3),
                      scope.convolution(key + "conv2", in, widths[i], 3),
                      scope.shortcut(key + "conv1x1", in, widths[i])});
  }
  collapse = scope.convolution(fmt::format("{}{}", prefix, blocks.size() + 2), features, features, kLastSide);
}

at::Tensor Reading::convolve(const Convolution& convolution, const at::Tensor& input) const {
  if (!bias_scale.defined()) return convolution(input);
  const at::Tensor biases = at::outer(rounded_bias_scale, convolution.bias());
  return convolution.without_bias(input).add_(biases.view({biases.size(0), -1, 1, 1}));
}

at::Tensor Reading::linear(const Layer& layer, const at::Tensor& input) const {
  if (!bias_scale.defined()) return layer.linear(input);
  return Layer{layer.weight}.linear(input) + at::outer(bias_scale, layer.bias);
}

Trunk::Trunk(const TrunkWeights& weights, at::ScalarType type)
    : from_rgb_(weights.from_rgb.convolution(type)), collapse_(weights.collapse) {
  // A leaky ReLU lets a factor through, so only the biases need the signal's growth.
  for (const auto& [conv1, conv2, conv1x1] : weights.blocks) {
    const auto grown = [&](const Layer& layer) {
      return rounded(layer.bias, type, at::MemoryFormat::Contiguous, growth_after(blocks_.size()));
    };
    blocks_.push_back({Convolution::then_halved(conv1.weight, grown(conv1), type),
                       Layer{conv2.weight, grown(conv2)}.convolution(type), conv1x1.convolution(type)});
  }
}

at::Tensor Trunk::Block::forward(const at::Tensor& input, const Reading& reading) const {
  const at::Tensor shortcut = at::avg_pool2d(input, 2);
  const at::Tensor halved = reading.convolve(conv1, reading.activate(input));
  return reading.convolve(conv2, reading.activate(halved)).add_(conv1x1 ? conv1x1(shortcut) : shortcut);
}

at::Tensor Trunk::features(const at::Tensor& images, const Context& context) const {
  return features(images, context, {leak});
}

at::Tensor Trunk::features(const at::Tensor& images, const Context& context, const Reading& reading) const {
  at::Tensor signal = reading.convolve(from_rgb_, images);
  for (const Block& block : blocks_) {
    signal = recomputed(
        context, [block, reading](const Tensors& in) { return block.forward(in[0], reading); }, {signal});
  }
  const at::Tensor pixels =
      reading.activate(signal).to(at::kFloat, false, false, at::MemoryFormat::Contiguous);
  return reading.activate(reading.linear(collapse_, pixels.flatten(1) / growth_after(blocks_.size())));
}

DiscriminatorWeights::DiscriminatorWeights(const Scope& scope, const Architecture& architecture)
    : trunk(scope, "main.", architecture),
      head(scope.convolution(fmt::format("main.{}", trunk.blocks.size() + 4), trunk.features,
                             architecture.domains, 1)) {}

at::Tensor Discriminator::logits(const at::Tensor& images, const at::Tensor& domains,
                                 const Context& context) const {
  return pick_domain(head_.linear(trunk_.features(images, context)), domains);
}

// Never recomputed: these readings count their calls.
at::Tensor Discriminator::read(const at::Tensor& images, const at::Tensor& domains,
                               const Reading& reading) const {
  return pick_domain(reading.linear(head_, trunk_.features(images, {}, reading)), domains);
}

// D is piecewise linear. With its gates held as an image x sets them, let L(v, c) be its output for the input
// v with every bias scaled by c. Then D(x) = L(x, 1), and with g its gradient at x, |g|^2 / 2 has the weight
// gradient of L(g, 0). So one pass through L(c x + lambda g, c), with c the slope of softplus(-logit), gives
// the gradient of both terms, and no convolution needs a second derivative.
at::Tensor Discriminator::real_loss(const at::Tensor& images, const at::Tensor& domains,
                                    double lambda_reg) const {
  Tensors gates;
  const auto record_gate = [&](const at::Tensor& input) {
    at::Tensor output = leak(input);
    gates.push_back(output.detach());
    return output;
  };
  const at::Tensor probe = images.detach().requires_grad_();
  const at::Tensor probed = read(probe, domains, {record_gate});
  backward(probed.sum(), {probe});
  const at::Tensor logits = probed.detach();
  const at::Tensor& gradient = probe.grad();

  std::size_t next = 0;
  const auto replay_gate = [&](const at::Tensor& input) {
    return at::leaky_relu_backward(input, gates[next++], kSlope, true);
  };
  const at::Tensor slopes = -at::sigmoid(-logits);
  const at::Tensor mixed = (images * slopes.view({-1, 1, 1, 1})).add_(gradient, lambda_reg);
  const at::Tensor carrier =
      read(mixed, domains, {replay_gate, slopes, slopes.to(gates.front().scalar_type())}).sum();
  return at::softplus(-logits).sum() + lambda_reg / 2 * gradient.square().sum() +
         (carrier - carrier.detach());
}

}  // namespace rebatch::stargan
