#include "trainers/models/tacotron2/attention.h"

#include <ATen/ATen.h>

#include "trainers/engine/autocast.h"

namespace rebatch::tacotron2 {
namespace {

// One tap more than the kernel has, with a weight of zero: tensor cores want widths that divide by 8.
constexpr std::int64_t kTaps = kLocationKernel + 1;

// Nothing comes between the convolution and the dense layer, so they are one map of [channel, tap].
at::Tensor location_map(const AttentionWeights& weights) {
  const Autocast off(weights.location_dense.device().type(), false);
  return weights.location_dense.mm(at::constant_pad_nd(weights.location_filters, {0, 1}).flatten(1));
}

}  // namespace

AttentionWeights::AttentionWeights(ParameterList& list, const Architecture& shape) {
  const auto add = [&](const std::string& layer, at::IntArrayRef sizes, Activation follows) {
    return add_weight(list, "decoder.attention_layer." + layer, sizes, follows);
  };
  const std::int64_t filters = shape.attention_location_n_filters;
  query = add("query_layer.linear_layer", {shape.attention_dim, shape.attention_rnn_dim}, Activation::kTanh);
  key =
      add("memory_layer.linear_layer", {shape.attention_dim, shape.encoder_embedding_dim}, Activation::kTanh);
  energy = add("v.linear_layer", {1, shape.attention_dim}, Activation::kNone);
  location_filters =
      add("location_layer.location_conv.conv", {filters, 2, kLocationKernel}, Activation::kNone);
  location_dense =
      add("location_layer.location_dense.linear_layer", {shape.attention_dim, filters}, Activation::kTanh);
}

Attention::Attention(const AttentionWeights& weights, const at::Tensor& memory, const at::Tensor& present)
    : memory_(memory),
      keys_(kernels::LoopLinear(weights.key)(memory)),
      absent_(present.to(at::kFloat).log()),
      margin_(at::zeros({memory.size(0), kTaps / 2}, memory.options())),
      short_margin_(margin_.slice(1, 1).contiguous()),
      energy_(weights.energy[0]),
      from_query_(weights.query),
      from_location_(location_map(weights)) {}

at::Tensor Attention::weights(const at::Tensor& query, const at::Tensor& last,
                              const at::Tensor& so_far) const {
  const at::Tensor padded = at::cat({short_margin_, last, margin_, short_margin_, so_far, margin_}, 1);
  const at::Tensor windows =
      padded.view({last.size(0), 2, -1}).unfold(2, kTaps, 1).transpose(1, 2).flatten(2);
  const at::Tensor sums = from_location_(windows, keys_).add_(from_query_(query).unsqueeze(1));
  return (sums.tanh_().matmul(energy_) + absent_).softmax(1);
}

at::Tensor Attention::attend(const at::Tensor& weights) const {
  return weights.unsqueeze(1).bmm(memory_).squeeze(1);
}

}  // namespace rebatch::tacotron2
