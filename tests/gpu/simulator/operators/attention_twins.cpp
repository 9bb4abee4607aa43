// Twins of the three fused attention kernels. Like them, the way back needs the output, the rows' log-sum-exp
// and the generator's state that the way forward returned.
#include <cmath>

#include "tests/gpu/simulator/operators/twins.h"

namespace rebatch::simulator {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// Tensors are [batch, heads, positions, features].
struct Attention {
  explicit Attention(const HostCall& call)
      : query(call.tensor("query")),
        group(query.size(1) / call.tensor("key").size(1)),
        key(call.tensor("key").repeat_interleave(group, 1)),
        value(call.tensor("value").repeat_interleave(group, 1)),
        scale(call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(-1)))),
        keep(1 - call["dropout_p"].toDouble()),
        scores(query.matmul(key.mT()) * scale) {
    const bool is_flash = !call.has("attn_bias");
    if (!is_flash && call.tensor("attn_bias").defined()) scores += call.tensor("attn_bias");
    if (!call["is_causal"].toBool()) return;
    // Flash attention lines up the last positions, and the others the first.
    const std::int64_t lead = is_flash ? key.size(2) - query.size(2) : 0;
    scores.masked_fill_(at::ones({query.size(2), key.size(2)}, at::kBool).triu(lead + 1), kMinusInfinity);
  }

  at::Tensor dropout(const Draw& draw) const {
    return keep < 1 ? draw.mask(scores.sizes(), keep) / keep : at::ones({});
  }

  // Heads that share a key add up their gradients.
  at::Tensor by_group(const at::Tensor& gradient) const { return gradient.unflatten(1, {-1, group}).sum(2); }

  // A kernel may pad the log-sum-exp's rows, or give them a last axis.
  at::Tensor used_part(const at::Tensor& log_sum) const {
    return log_sum.flatten(2).slice(2, 0, query.size(2));
  }

  at::Tensor query;
  std::int64_t group;
  at::Tensor key, value;
  double scale, keep;
  at::Tensor scores;
};

at::Tensor words_of(std::vector<std::uint64_t> words) {
  return at::from_blob(words.data(), {std::ssize(words)}, at::kLong).clone();
}

Stack attend(const HostCall& call) {
  const Attention attention(call);
  // A row that may attend to nothing gives zeros.
  at::Tensor log_sum = attention.scores.logsumexp(-1, true);
  log_sum.masked_fill_(log_sum == kMinusInfinity, 0);
  if (const at::Tensor& kept = call.results[1].toTensor(); kept.defined() && kept.numel() > 0) {
    attention.used_part(kept.zero_()).copy_(log_sum.squeeze(-1));
  }
  Stack results(call.results.size());
  results[0] = ((attention.scores - log_sum).exp() * attention.dropout(call.draw)).matmul(attention.value);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::string& name = call.op.schema().returns()[index].name();
    if (name == "rng_state") results[index] = words_of({call.draw.seed, call.draw.offset});
    if (name == "philox_seed") results[index] = words_of({call.draw.seed});
    if (name == "philox_offset") results[index] = words_of({call.draw.offset});
  }
  return results;
}

// Flash attention has both words in its first tensor.
Draw saved_draw(const HostCall& call) {
  if (call["dropout_p"].toDouble() == 0) return {};
  const at::Tensor seed = call.tensor("philox_seed"), offset = call.tensor("philox_offset");
  const auto* words = static_cast<const std::uint64_t*>(seed.const_data_ptr());
  return {words[0],
          seed.numel() == 2 ? words[1] : *static_cast<const std::uint64_t*>(offset.const_data_ptr())};
}

Stack attend_backward(const HostCall& call) {
  const Attention attention(call);
  const at::Tensor& given = call.arguments[0].toTensor();
  const at::Tensor weights =
      (attention.scores - attention.used_part(call.tensor("logsumexp")).unsqueeze(-1)).exp();
  const at::Tensor dropout = attention.dropout(saved_draw(call));
  const at::Tensor of_scores =
      weights * (given.matmul(attention.value.mT()) * dropout - (given * call.tensor("out")).sum(-1, true));
  Stack results{of_scores.matmul(attention.key) * attention.scale,
                attention.by_group(of_scores.mT().matmul(attention.query) * attention.scale),
                attention.by_group((weights * dropout).mT().matmul(given))};
  if (call.results.size() > results.size()) results.emplace_back(of_scores);  // the bias's
  return results;
}

}  // namespace

Twins attention_twins() {
  return {{"aten::_scaled_dot_product_flash_attention", attend},
          {"aten::_scaled_dot_product_efficient_attention", attend},
          {"aten::_scaled_dot_product_cudnn_attention", attend},
          {"aten::_scaled_dot_product_flash_attention_backward", attend_backward},
          {"aten::_scaled_dot_product_efficient_attention_backward", attend_backward},
          {"aten::_scaled_dot_product_cudnn_attention_backward", attend_backward}};
}

}  // namespace rebatch::simulator
