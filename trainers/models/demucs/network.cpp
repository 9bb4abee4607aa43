#include "trainers/models/demucs/network.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include <cmath>

#include "trainers/kernels/support.h"
#include "trainers/models/demucs/resample.h"
#include "trainers/nn/backward.h"

namespace rebatch::demucs {
namespace {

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
    const auto block = [&](const Layer& strided, const Layer& gate) {
      return Block{strided, gate, architecture.stride, architecture.glu, levels_.empty()};
    };
    const Layer down = declare_layer(encoder + ".0", {width, outer, kernel}, width);
    const Layer encoder_gate = declare_layer(encoder + ".2", {gated, width, 1}, gated);
    const Layer decoder_gate = declare_layer(decoder + ".0", {gated, width, 1}, gated);
    const Layer up = declare_layer(decoder + ".2", {width, outer, kernel}, outer);
    levels_.push_back({block(down, encoder_gate), block(up, decoder_gate)});
    outer = width;
  }
  declare_lstm(outer);
}

at::Tensor Network::declare(std::string name, at::IntArrayRef shape) {
  parameters_.push_back({std::move(name), at::empty(shape, at::kFloat).requires_grad_()});
  return parameters_.back().tensor;
}

Layer Network::declare_layer(const std::string& name, at::IntArrayRef weight_shape, std::int64_t outputs) {
  return {declare(name + ".weight", weight_shape), declare(name + ".bias", {outputs})};
}

void Network::declare_lstm(std::int64_t width) {
  const std::int64_t directions = architecture_.causal ? 1 : 2;
  for (int layer = 0; layer < kLstmLayers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const auto part = [&](const char* name, at::IntArrayRef shape) {
        return declare(fmt::format("lstm.lstm.{}_l{}{}", name, layer, direction ? "_reverse" : ""), shape);
      };
      recurrence_.weights.push_back({part("weight_ih", {4 * width, layer == 0 ? width : directions * width}),
                                     part("weight_hh", {4 * width, width}), part("bias_ih", {4 * width}),
                                     part("bias_hh", {4 * width})});
    }
  }
  if (!architecture_.causal) recurrence_.merge = declare_layer("lstm.linear", {width, 2 * width}, width);
}

void Network::initialise(std::uint64_t seed) {
  const at::NoGradGuard no_gradients;
  Random random{seed};
  const auto fill = [&](const Layer& layer) {
    for (const at::Tensor& tensor : {layer.weight, layer.bias})
      fill_uniform(tensor, layer.weight.stride(0), random);
  };
  for (const Level& level : levels_) {
    for (const Layer& layer :
         {level.encoder.strided, level.encoder.gate, level.decoder.gate, level.decoder.strided}) {
      fill(layer);
      if (architecture_.rescale == 0 || layer.weight.numel() == 1) continue;
      // In double, so that the result does not depend on how many threads add it up.
      const double divisor =
          std::sqrt(layer.weight.to(at::kDouble).std().item<double>() / architecture_.rescale);
      layer.weight.div_(divisor);
      layer.bias.div_(divisor);
    }
  }
  for (const auto& [weight_ih, weight_hh, bias_ih, bias_hh] : recurrence_.weights) {
    for (const at::Tensor& tensor : {weight_ih, weight_hh, bias_ih, bias_hh})
      fill_uniform(tensor, architecture_.widths().back(), random);
  }
  if (!architecture_.causal) fill(recurrence_.merge);
}

at::Tensor Network::transform(at::Tensor signal, const Context& context,
                              const std::function<at::Tensor(const at::Tensor&)>& middle) const {
  const at::ScalarType type = kernels::working_type(signal);
  const bool on_cpu = kernels::serves(signal);
  // Casts are by hand: autocast would round the waveform, and run cuDNN's LSTM in fp16.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);

  for (int rate = 1; rate < architecture_.resample; rate *= 2) signal = double_rate(signal);
  signal = signal.unsqueeze(2);
  Tensors skips;
  for (const Level& level : levels_) {
    signal = (on_cpu ? encode_on_cpu : encode)(level.encoder, signal, type, context.recompute);
    skips.push_back(signal);
  }
  signal = middle(signal);
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level, skips.pop_back()) {
    const Block& block = level->decoder;
    at::Tensor& skip = skips.back();
    if (skip.size(1) > signal.size(1)) skip = skip.narrow(1, 0, signal.size(1));
    signal = on_cpu ? decode_on_cpu(block, signal, skip, context.recompute) : decode(block, signal, skip);
  }
  signal = signal.squeeze(2);
  for (int rate = 1; rate < architecture_.resample; rate *= 2) signal = halve_rate(signal);
  return signal;
}

at::Tensor Network::forward(const at::Tensor& noisy, const Context& context) const {
  const std::int64_t length = noisy.size(1);
  at::Tensor signal = noisy;
  at::Tensor deviation;
  if (architecture_.normalize) {
    deviation = noisy.std(1, /*unbiased=*/length > 1, /*keepdim=*/true);
    signal = noisy / (deviation + architecture_.floor);
  }
  signal = at::constant_pad_nd(signal, {0, architecture_.valid_length(length) - length});
  signal = transform(signal, context, [&](const at::Tensor& frames) {
             return recurrence_(frames);
           }).narrow(1, 0, length);
  return architecture_.normalize ? signal * deviation : signal;
}

}  // namespace rebatch::demucs
