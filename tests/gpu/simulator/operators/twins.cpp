// Twins of products, normalisations, dropout and pooling.
#include "tests/gpu/simulator/operators/twins.h"

#include <ATen/CPUGeneratorImpl.h>

#include <random>

namespace rebatch::simulator {

at::Generator Draw::generator() const {
  std::seed_seq mixer{seed, seed >> 32, offset, offset >> 32};
  std::array<std::uint32_t, 1> mixed{};
  mixer.generate(mixed.begin(), mixed.end());
  return at::detail::createCPUGenerator(mixed[0]);
}

at::Tensor Draw::mask(at::IntArrayRef sizes, double keep) const {
  return at::rand(sizes, generator(), at::kFloat).lt_(keep);
}

const c10::IValue& HostCall::operator[](std::string_view name) const {
  const auto index = op.schema().argumentIndexWithName(name);
  TORCH_CHECK(index, "simulated GPU: ", op.schema().name(), " has no argument ", name);
  return arguments[*index];
}

at::Tensor HostCall::tensor(std::string_view name) const {
  return (*this)[name].isNone() ? at::Tensor() : (*this)[name].toTensor();
}

Stack HostCall::on_cpu() const {
  Stack stack = arguments;
  op.callBoxed(&stack);
  return stack;
}

namespace {

template <typename Tuple>
Stack stack_of(const Tuple& results) {
  return std::apply([](const auto&... result) { return Stack{result...}; }, results);
}

// The CPU has the operator, but not for every mixture of types, or it rounds more often.
Stack in_floats(const HostCall& call) { return call.on_cpu(); }

Stack product(const HostCall& call) {
  if (!call.has("out_dtype")) return call.on_cpu();
  const auto operand = [&](int index) { return call.arguments[index].toTensor(); };
  if (!call.has("beta")) return {at::matmul(operand(0), operand(1))};
  const at::Scalar beta = call["beta"].toScalar(), alpha = call["alpha"].toScalar();
  return {operand(1).dim() == 2 ? at::addmm(operand(0), operand(1), operand(2), beta, alpha)
                                : at::baddbmm(operand(0), operand(1), operand(2), beta, alpha)};
}

Stack softmax(const HostCall& call) {
  HostCall same_types = call;
  same_types.arguments[2] = false;  // half_to_float
  return same_types.on_cpu();
}

Stack softmax_backward(const HostCall& call) {
  HostCall same_types = call;
  same_types.arguments[3] = call.tensor("output").scalar_type();  // input_dtype
  return same_types.on_cpu();
}

Stack cudnn_batch_norm(const HostCall& call) {
  return stack_of(at::native_batch_norm(
      call.tensor("input"), call.tensor("weight"), call.tensor("bias"), call.tensor("running_mean"),
      call.tensor("running_var"), call["training"].toBool(), call["exponential_average_factor"].toDouble(),
      call["epsilon"].toDouble()));
}

Stack cudnn_batch_norm_backward(const HostCall& call) {
  return stack_of(at::native_batch_norm_backward(
      call.tensor("grad_output"), call.tensor("input"), call.tensor("weight"), call.tensor("running_mean"),
      call.tensor("running_var"), call.tensor("save_mean"), call.tensor("save_var"), true,
      call["epsilon"].toDouble(), {true, true, true}));
}

Stack rms_norm_backward(const HostCall& call) {
  const at::Tensor weight = call.tensor("weight"), scale = call.tensor("rstd").reshape({-1, 1});
  const at::Tensor normal = call.tensor("input").reshape({scale.size(0), -1}) * scale;
  const at::Tensor gradient = call.tensor("grad_out").reshape(normal.sizes());
  const at::Tensor weighted = weight.defined() ? gradient * weight.flatten() : gradient;
  return {(weighted - normal * (weighted * normal).mean(1, true)) * scale, (gradient * normal).sum(0)};
}

Stack dropout(const HostCall& call, double keep) {
  const at::Tensor& input = call.arguments[0].toTensor();
  const at::Tensor mask = call.draw.mask(input.sizes(), keep);
  return {input * mask * (keep > 0 ? 1 / keep : 0), mask};
}

Stack native_dropout(const HostCall& call) {
  return dropout(call, call["train"].toOptional<bool>().value_or(true) ? 1 - call["p"].toDouble() : 1);
}

Stack fused_dropout(const HostCall& call) { return dropout(call, call["p"].toDouble()); }
Stack masked_scale(const HostCall& call) {
  return {call.tensor("self") * call.tensor("mask") * call["scale"].toDouble()};
}

// In torch 2.11, CUDA's channels-last kernel places the windows as if there were no padding (pytorch#188344).
Stack pool_backward_with_bug(const HostCall& call) {
  const at::Tensor input = call.tensor("self");
  if (input.suggest_memory_format() != at::MemoryFormat::ChannelsLast) return call.on_cpu();
  const std::vector<std::int64_t> padding = call["padding"].toIntVector();
  const at::Tensor padded =
      at::constant_pad_nd(input, {padding.back(), padding.back(), padding[0], padding[0]});
  const at::Tensor gradient = at::avg_pool2d_backward(
      call.tensor("grad_output"), padded, call["kernel_size"].toIntVector(), call["stride"].toIntVector(), 0,
      call["ceil_mode"].toBool(), call["count_include_pad"].toBool(),
      call["divisor_override"].toOptional<std::int64_t>());
  return {gradient.slice(2, 0, input.size(2)).slice(3, 0, input.size(3))};
}

}  // namespace

Twins plain_twins() {
  Twins twins{{"aten::mm", product},
              {"aten::bmm", product},
              {"aten::addmm", product},
              {"aten::baddbmm", product},
              {"aten::_softmax", softmax},
              {"aten::_log_softmax", softmax},
              {"aten::_softmax_backward_data", softmax_backward},
              {"aten::_log_softmax_backward_data", softmax_backward},
              {"aten::cudnn_batch_norm", cudnn_batch_norm},
              {"aten::cudnn_batch_norm_backward", cudnn_batch_norm_backward},
              {"aten::_fused_rms_norm_backward", rms_norm_backward},
              {"aten::native_dropout", native_dropout},
              {"aten::_fused_dropout", fused_dropout},
              {"aten::_masked_scale", masked_scale}};
  for (const char* name :
       {"aten::convolution", "aten::_convolution", "aten::convolution_backward", "aten::native_batch_norm",
        "aten::_native_batch_norm_legit", "aten::native_batch_norm_backward", "aten::native_group_norm",
        "aten::native_group_norm_backward", "aten::native_layer_norm", "aten::native_layer_norm_backward",
        "aten::_fused_rms_norm", "aten::_weight_norm_interface", "aten::_weight_norm_interface_backward"}) {
    twins[name] = in_floats;
  }
  if (number_setting("FAKE_POOL_BUG") != 0) twins["aten::avg_pool2d_backward"] = pool_backward_with_bug;
  return twins;
}

}  // namespace rebatch::simulator
