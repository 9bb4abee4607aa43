#include "trainers/models/tacotron2/layers.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

#include "trainers/nn/backward.h"
#include "trainers/nn/dropout.h"
#include "trainers/nn/upload.h"

namespace rebatch::tacotron2 {
namespace {

constexpr std::int64_t kKernel = 5;

double gain_before(Activation activation) {
  if (activation == Activation::kRelu) return std::sqrt(2.0);
  return activation == Activation::kTanh ? 5.0 / 3 : 1;
}

}  // namespace

at::Tensor add_weight(ParameterList& list, const std::string& layer, at::IntArrayRef shape,
                      Activation follows) {
  const double fans = (shape[0] + shape[1]) * c10::multiply_integers(shape.slice(2));
  return list.add(layer + ".weight", shape, init::uniform(gain_before(follows) * std::sqrt(6 / fans)));
}

at::Tensor add_bias(ParameterList& list, const std::string& layer, const at::Tensor& weight) {
  const std::int64_t fan_in = weight.numel() / weight.size(0);
  return list.add(layer + ".bias", {weight.size(0)}, init::uniform(1 / std::sqrt(fan_in)));
}

kernels::LstmWeights add_lstm(ParameterList& list, const std::string& layer, const std::string& suffix,
                              std::int64_t inputs, std::int64_t hidden) {
  const auto add = [&](const char* name, at::IntArrayRef shape) {
    return list.add(fmt::format("{}.{}{}", layer, name, suffix), shape, init::uniform(1 / std::sqrt(hidden)));
  };
  return {add("weight_ih", {4 * hidden, inputs}), add("weight_hh", {4 * hidden, hidden}),
          add("bias_ih", {4 * hidden}), add("bias_hh", {4 * hidden})};
}

Lengths::Lengths(Batch batch, std::size_t part, std::int64_t group)
    : of_groups_((batch.size() + group - 1) / group) {
  std::vector<std::int64_t> own;
  for (const Example& example : batch) {
    std::int64_t& longest = of_groups_[own.size() / group];
    longest = std::max(longest, own.emplace_back(example[part].size(0)));
  }
  std::vector<std::int64_t> padded(own.size());
  for (std::size_t i = 0; i < own.size(); ++i) padded[i] = of_groups_[i / group];
  const at::Device device = batch.front()[part].device();
  own_ = upload(own, device);
  padded_ = upload(padded, device);
}

at::Tensor Lengths::within(const at::Tensor& ends) const {
  return at::arange(std::ranges::max(of_groups_), ends.options()) < ends.unsqueeze(1);
}

Masks::Masks(const Context& context, at::IntArrayRef shape, double rate, Dropout purpose, int index,
             at::Device device)
    : kept_(dropout_mask(context.draws, shape, rate, purpose, index, device).transpose(0, 1)), rate_(rate) {}

at::Tensor Masks::factors(std::int64_t first, std::int64_t count) const {
  if (!kept_.defined()) return {};
  return kept_.narrow(0, first, count)
      .to(at::kFloat, false, false, at::MemoryFormat::Contiguous)
      .mul_(1 / (1 - rate_));
}

Convolutions::Convolutions(ParameterList& list, const std::string& prefix, std::int64_t inputs,
                           const std::vector<Shape>& shapes, Dropout purpose)
    : purpose_(purpose) {
  for (const auto& [outputs, activation] : shapes) {
    const std::string name = fmt::format("{}.convolutions.{}", prefix, layers_.size());
    const at::Tensor weight = add_weight(list, name + ".0.conv", {outputs, inputs, kKernel}, activation);
    layers_.push_back({weight, add_bias(list, name + ".0.conv", weight),
                       BatchNorm(list, name + ".1.", outputs), activation});
    inputs = outputs;
  }
}

at::Tensor Convolutions::forward(const at::Tensor& input, const Lengths& lengths,
                                 const Context& context) const {
  at::Tensor signal = (input * lengths.within_group().unsqueeze(2)).transpose(1, 2);
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const auto layer = [this, i, context, ends = lengths.of_groups()](const Tensors& given) {
      return through(i, given[0], ends, context);
    };
    signal = recomputed(context, layer, {signal});
  }
  return signal.transpose(1, 2).to(at::kFloat);
}

// BatchNorm leaves zeros past a group's end, which are the next convolution's padding.
at::Tensor Convolutions::through(std::size_t index, const at::Tensor& input, at::IntArrayRef lengths,
                                 const Context& context) const {
  const Layer& layer = layers_[index];
  at::Tensor result =
      layer.norm.forward(at::conv1d(input, layer.weight, layer.bias, 1, kKernel / 2), context, 0, lengths);
  if (layer.activation == Activation::kRelu) result = result.relu();
  if (layer.activation == Activation::kTanh) result = result.tanh();
  if (!context.training()) return result;
  return dropout(result.transpose(1, 2), context, 0.5, purpose_, index).transpose(1, 2);
}

}  // namespace rebatch::tacotron2
