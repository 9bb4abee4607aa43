#include "trainers/models/demucs/network.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include <cmath>
#include <numbers>

namespace rebatch::demucs {
namespace {

constexpr std::int64_t kLstmLayers = 2;
constexpr std::int64_t kSincZeros = 56;

// The windowed sinc that gives the value halfway between two samples.
at::Tensor half_step_taps(const at::TensorOptions& options) {
  const at::Tensor time = at::arange(2 * kSincZeros, options) - (kSincZeros - 0.5);
  return at::sinc(time) * (0.5 + 0.5 * at::cos(time * (std::numbers::pi / kSincZeros)));
}

// result[n] = sum over j of taps[j] * signal[n + j - lead]. A convolution with one channel wastes most of
// a vector unit, so blocks of samples are multiplied by a banded matrix.
at::Tensor interpolate(const at::Tensor& signal, std::int64_t lead) {
  constexpr std::int64_t kBlock = 64;
  constexpr std::int64_t kWindow = kBlock + 2 * kSincZeros - 1;
  const at::Tensor band = at::constant_pad_nd(half_step_taps(signal.options()), {kBlock - 1, kBlock - 1})
                              .unfold(0, kWindow, 1)
                              .flip(0);
  const std::int64_t length = signal.size(1);
  const std::int64_t padded_length = (length - 1) / kBlock * kBlock + kWindow;
  const at::Tensor windows =
      at::constant_pad_nd(signal, {lead, padded_length - length - lead}).unfold(1, kWindow, kBlock);
  return at::linear(windows.contiguous(), band).flatten(1).narrow(1, 0, length);
}

at::Tensor double_rate(const at::Tensor& signal) {
  return at::stack({signal, interpolate(signal, kSincZeros - 1)}, 2).flatten(1);
}

at::Tensor halve_rate(const at::Tensor& signal) {
  const auto phases = at::constant_pad_nd(signal, {0, signal.size(1) % 2}).unflatten(1, {-1, 2}).unbind(2);
  return (phases[0] + interpolate(phases[1], kSincZeros)) / 2;
}

// cuDNN wants an LSTM's matrices and then its biases in one buffer, and warns at each call if it has to
// make one.
std::vector<at::Tensor> pack_for_cudnn(std::vector<at::Tensor> weights) {
  std::vector<at::Tensor*> order;
  std::vector<at::Tensor> pieces;
  std::vector<std::int64_t> sizes;
  for (const int dimensions : {2, 1}) {
    for (at::Tensor& weight : weights) {
      if (weight.dim() != dimensions) continue;
      order.push_back(&weight);
      pieces.push_back(weight.flatten());
      sizes.push_back(weight.numel());
    }
  }
  pieces = at::cat(pieces).split_with_sizes(sizes);
  for (std::size_t i = 0; i < order.size(); ++i) *order[i] = pieces[i].view_as(*order[i]);
  return weights;
}

void fill_uniform(const at::Tensor& tensor, std::int64_t fan, Random& random) {
  const double bound = 1 / std::sqrt(fan);
  for (float& value : std::span(tensor.data_ptr<float>(), tensor.numel()))
    value = random.uniform(-bound, bound);
}

}  // namespace

Network::Network(const Architecture& architecture) : architecture_(architecture) {
  const std::int64_t kernel = architecture.kernel_size;
  std::int64_t outer = 1;
  for (const std::int64_t width : architecture.widths()) {
    const std::string encoder = fmt::format("encoder.{}", levels_.size());
    const std::string decoder = fmt::format("decoder.{}", architecture.depth - 1 - levels_.size());
    const std::int64_t gated = architecture.glu ? 2 * width : width;
    levels_.push_back({.down = declare_layer(encoder + ".0", {width, outer, kernel}, width),
                       .encoder_gate = declare_layer(encoder + ".2", {gated, width, 1}, gated),
                       .decoder_gate = declare_layer(decoder + ".0", {gated, width, 1}, gated),
                       .up = declare_layer(decoder + ".2", {width, outer, kernel}, outer)});
    outer = width;
  }
  declare_lstm(outer);
}

at::Tensor Network::declare(std::string name, at::IntArrayRef shape) {
  parameters_.push_back({std::move(name), at::empty(shape, at::kFloat).requires_grad_()});
  return parameters_.back().tensor;
}

Network::Layer Network::declare_layer(const std::string& name, at::IntArrayRef weight_shape,
                                      std::int64_t outputs) {
  return {declare(name + ".weight", weight_shape), declare(name + ".bias", {outputs})};
}

void Network::declare_lstm(std::int64_t width) {
  const std::int64_t directions = architecture_.causal ? 1 : 2;
  for (int layer = 0; layer < kLstmLayers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const auto add = [&](const char* name, at::IntArrayRef shape) {
        lstm_.push_back(
            declare(fmt::format("lstm.lstm.{}_l{}{}", name, layer, direction ? "_reverse" : ""), shape));
      };
      add("weight_ih", {4 * width, layer == 0 ? width : directions * width});
      add("weight_hh", {4 * width, width});
      add("bias_ih", {4 * width});
      add("bias_hh", {4 * width});
    }
  }
  if (!architecture_.causal) merge_ = declare_layer("lstm.linear", {width, 2 * width}, width);
}

void Network::initialise(std::uint64_t seed) {
  const at::NoGradGuard no_gradients;
  Random random{seed};
  const auto fill = [&](const Layer& layer) {
    for (const at::Tensor& tensor : {layer.weight, layer.bias})
      fill_uniform(tensor, layer.weight.stride(0), random);
  };
  for (const Level& level : levels_) {
    for (const Layer& layer : {level.down, level.encoder_gate, level.decoder_gate, level.up}) {
      fill(layer);
      if (architecture_.rescale == 0 || layer.weight.numel() == 1) continue;
      // In double, so that the result does not depend on how many threads add it up.
      const double divisor =
          std::sqrt(layer.weight.to(at::kDouble).std().item<double>() / architecture_.rescale);
      layer.weight.div_(divisor);
      layer.bias.div_(divisor);
    }
  }
  for (const at::Tensor& tensor : lstm_) fill_uniform(tensor, architecture_.widths().back(), random);
  if (!architecture_.causal) fill(merge_);
}

at::Tensor Network::gate(const Layer& layer, const at::Tensor& input) const {
  const at::ScalarType type = input.scalar_type();
  at::Tensor mixed = at::conv1d(input, layer.weight.to(type), layer.bias.to(type));
  return architecture_.glu ? at::glu(mixed, 1) : mixed.relu_();
}

at::Tensor Network::recur(const at::Tensor& input) const {
  const at::ScalarType type = input.scalar_type();
  std::vector<at::Tensor> weights;
  weights.reserve(lstm_.size());
  for (const at::Tensor& weight : lstm_) weights.push_back(weight.to(type));
  if (input.is_cuda()) weights = pack_for_cudnn(std::move(weights));

  const bool both_ways = !architecture_.causal;
  const at::Tensor rest =
      at::zeros({kLstmLayers * (both_ways ? 2 : 1), input.size(0), input.size(1)}, input.options());
  at::Tensor output = std::get<0>(
      at::lstm(input.permute({2, 0, 1}), {rest, rest}, weights, /*has_biases=*/true, kLstmLayers,
               /*dropout=*/0, /*train=*/at::GradMode::is_enabled(), both_ways, /*batch_first=*/false));
  if (both_ways) output = at::linear(output, merge_.weight.to(type), merge_.bias.to(type));
  return output.permute({1, 2, 0});
}

at::Tensor Network::encode_and_decode(at::Tensor signal, at::ScalarType inner_type) const {
  const auto edge_type = [&](const Level& level) {
    return &level == &levels_.front() ? at::kFloat : inner_type;
  };
  std::vector<at::Tensor> skips;
  for (const Level& level : levels_) {
    const at::ScalarType type = edge_type(level);
    signal = at::conv1d(signal, level.down.weight.to(type), level.down.bias.to(type), architecture_.stride);
    signal = gate(level.encoder_gate, signal.to(inner_type).relu_());
    skips.push_back(signal);
  }
  signal = recur(signal);
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    const at::ScalarType type = edge_type(*level);
    signal = gate(level->decoder_gate, skips.back().slice(2, 0, signal.size(2)) + signal);
    skips.pop_back();
    signal = at::conv_transpose1d(signal.to(type), level->up.weight.to(type), level->up.bias.to(type),
                                  architecture_.stride);
    if (!skips.empty()) signal.relu_();
  }
  return signal;
}

at::Tensor Network::forward(const at::Tensor& noisy) const {
  const at::DeviceType device = noisy.device().type();
  const at::ScalarType inner_type =
      at::autocast::is_autocast_enabled(device) ? at::autocast::get_autocast_dtype(device) : at::kFloat;
  // Casts are by hand: autocast would round the waveform, and run cuDNN's LSTM in fp16.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);

  const std::int64_t length = noisy.size(1);
  at::Tensor signal = noisy;
  at::Tensor deviation;
  if (architecture_.normalize) {
    deviation = noisy.std(1, /*unbiased=*/length > 1, /*keepdim=*/true);
    signal = noisy / (deviation + architecture_.floor);
  }
  signal = at::constant_pad_nd(signal, {0, architecture_.valid_length(length) - length});
  for (int rate = 1; rate < architecture_.resample; rate *= 2) signal = double_rate(signal);
  signal = encode_and_decode(signal.unsqueeze(1), inner_type).squeeze(1);
  for (int rate = 1; rate < architecture_.resample; rate *= 2) signal = halve_rate(signal);
  signal = signal.narrow(1, 0, length);
  return architecture_.normalize ? signal * deviation : signal;
}

}  // namespace rebatch::demucs
