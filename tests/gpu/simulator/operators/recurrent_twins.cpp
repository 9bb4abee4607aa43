// Twins of cuDNN's recurrences, and of CUDA's fused cells.
#include <torch/csrc/autograd/autograd.h>

#include <future>

#include "tests/gpu/simulator/operators/twins.h"

namespace rebatch::simulator {
namespace {

using Tensors = std::vector<at::Tensor>;

// Only a new thread is free of the pass under way, and of the dispatch keys that it has turned off.
template <typename Function>
Stack with_autograd(const Function& function) {
  return std::async(std::launch::async, function).get();
}

// One layer, in one or both directions. Returns the output and the last states.
Tensors run_layer(const HostCall& call, const at::Tensor& input, const Tensors& states,
                  at::TensorList weights) {
  const bool biases = call["weight_stride0"].toInt() >= 4, both = call["bidirectional"].toBool();
  const std::vector<std::int64_t> batch_sizes = call["batch_sizes"].toIntVector();
  const auto run = [&](const auto& layer, const auto& state) {
    return std::apply(
        [](const auto&... results) { return Tensors{results...}; },
        batch_sizes.empty()
            ? layer(input, state, weights, biases, 1, 0.0, true, both, call["batch_first"].toBool())
            : layer(input, at::tensor(batch_sizes), state, weights, biases, 1, 0.0, true, both));
  };
  switch (call["mode"].toInt()) {  // cudnnRNNMode_t
    case 0:
      return run([](const auto&... arguments) { return at::rnn_relu(arguments...); }, states[0]);
    case 1:
      return run([](const auto&... arguments) { return at::rnn_tanh(arguments...); }, states[0]);
    case 2:
      return run([](const auto&... arguments) { return at::lstm(arguments...); }, states);
    default:
      return run([](const auto&... arguments) { return at::gru(arguments...); }, states[0]);
  }
}

double dropout_of(const HostCall& call) { return call["train"].toBool() ? call["dropout"].toDouble() : 0; }

// The dropout's state is a seed that each call moves on, and the reserve keeps it for the way back.
std::uint64_t& seed_in(const at::Tensor& bytes) { return *static_cast<std::uint64_t*>(bytes.data_ptr()); }

// `inputs` are those of `differentiable_inputs`.
Tensors run_layers(const HostCall& call, const Tensors& inputs, const at::Tensor& reserve) {
  const std::size_t state_count = call.tensor("cx").defined() ? 2 : 1;
  const at::TensorList weights = at::TensorList(inputs).slice(1 + state_count);
  const std::int64_t layers = call["num_layers"].toInt();
  const std::size_t weights_a_layer = weights.size() / layers;
  const double keep = 1 - dropout_of(call);
  at::Tensor output = inputs[0];
  std::vector<Tensors> last_states(state_count);
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0 && keep < 1) {
      output = output * Draw{seed_in(reserve), static_cast<std::uint64_t>(layer)}.mask(output.sizes(), keep) /
               keep;
    }
    Tensors states;
    for (std::size_t state = 0; state < state_count; ++state)
      states.push_back(inputs[1 + state].chunk(layers)[layer]);
    const Tensors results =
        run_layer(call, output, states, weights.slice(layer * weights_a_layer, weights_a_layer));
    output = results[0];
    for (std::size_t state = 0; state < state_count; ++state)
      last_states[state].push_back(results[1 + state]);
  }
  Tensors results{output};
  for (const Tensors& state : last_states) results.push_back(at::cat(state));
  return results;
}

// The input, the one or two first states, and the weights.
Tensors differentiable_inputs(const HostCall& call) {
  Tensors inputs{call.tensor("input"), call.tensor("hx")};
  if (call.tensor("cx").defined()) inputs.push_back(call.tensor("cx"));
  for (const at::Tensor& weight : call["weight"].toTensorVector()) inputs.push_back(weight);
  for (at::Tensor& input : inputs) input = input.clone(at::MemoryFormat::Contiguous);
  return inputs;
}

Stack cudnn_rnn(const HostCall& call) {
  const at::Tensor& reserve = call.results[3].toTensor();
  if (dropout_of(call) > 0) seed_in(reserve) = seed_in(call.tensor("dropout_state"))++;
  return with_autograd([&] {
    const Tensors results = run_layers(call, differentiable_inputs(call), reserve);
    return Stack(results.begin(), results.end());
  });
}

Stack cudnn_rnn_backward(const HostCall& call) {
  return with_autograd([&] {
    const Tensors inputs = differentiable_inputs(call);
    for (const at::Tensor& input : inputs) input.requires_grad_();
    const Tensors results = run_layers(call, inputs, call.tensor("reserve"));
    Tensors given{call.tensor("grad_output"), call.tensor("grad_hy"), call.tensor("grad_cy")};
    given.resize(results.size());
    for (std::size_t index = 0; index < given.size(); ++index) {
      given[index] = given[index].defined() ? given[index].contiguous() : at::zeros_like(results[index]);
    }
    const Tensors gradients = torch::autograd::grad(results, inputs, given);
    return Stack{gradients[0], gradients[1], results.size() == 3 ? gradients[2] : at::Tensor(),
                 Tensors(gradients.begin() + results.size(), gradients.end())};
  });
}

at::Tensor biased_gates(const HostCall& call, const std::string& side) {
  const at::Tensor gates = call.tensor(side + "_gates"), bias = call.tensor(side + "_bias");
  return bias.defined() ? gates + bias : gates;
}

// The workspace holds the activated gates: input, forget, candidate, output.
Stack lstm_cell(const HostCall& call) {
  const Tensors gates = (biased_gates(call, "input") + biased_gates(call, "hidden")).chunk(4, 1);
  const at::Tensor input = gates[0].sigmoid(), forget = gates[1].sigmoid(), candidate = gates[2].tanh(),
                   output = gates[3].sigmoid();
  const at::Tensor cell = forget * call.tensor("cx") + input * candidate;
  return {output * cell.tanh(), cell, at::cat({input, forget, candidate, output}, 1)};
}

Stack lstm_cell_backward(const HostCall& call) {
  const Tensors gates = call.tensor("workspace").chunk(4, 1);
  const at::Tensor &input = gates[0], &forget = gates[1], &candidate = gates[2], &output = gates[3];
  const at::Tensor squashed = call.tensor("cy").tanh();
  const auto given = [&](const char* name) {
    return call.tensor(name).defined() ? call.tensor(name) : at::zeros_like(squashed);
  };
  const at::Tensor of_cell = at::tanh_backward(given("grad_hy") * output, squashed) + given("grad_cy");
  const at::Tensor of_gates = at::cat({at::sigmoid_backward(of_cell * candidate, input),
                                       at::sigmoid_backward(of_cell * call.tensor("cx"), forget),
                                       at::tanh_backward(of_cell * input, candidate),
                                       at::sigmoid_backward(given("grad_hy") * squashed, output)},
                                      1);
  return {of_gates, of_cell * forget, of_gates.sum(0)};
}

// The workspace holds the reset, update and new gates, the state, and the state's share of the new gate.
Stack gru_cell(const HostCall& call) {
  const Tensors input = biased_gates(call, "input").chunk(3, 1),
                hidden = biased_gates(call, "hidden").chunk(3, 1);
  const at::Tensor state = call.tensor("hx"), reset = (input[0] + hidden[0]).sigmoid(),
                   update = (input[1] + hidden[1]).sigmoid(), fresh = (input[2] + reset * hidden[2]).tanh();
  return {fresh + update * (state - fresh), at::cat({reset, update, fresh, state, hidden[2]}, 1)};
}

Stack gru_cell_backward(const HostCall& call) {
  const Tensors kept = call.tensor("workspace").chunk(5, 1);
  const at::Tensor &reset = kept[0], &update = kept[1], &fresh = kept[2], &state = kept[3], &hidden = kept[4];
  const at::Tensor given = call.tensor("grad_hy"), of_fresh = at::tanh_backward(given * (1 - update), fresh);
  const at::Tensor of_reset = at::sigmoid_backward(of_fresh * hidden, reset),
                   of_update = at::sigmoid_backward(given * (state - fresh), update);
  const at::Tensor of_input = at::cat({of_reset, of_update, of_fresh}, 1),
                   of_hidden = at::cat({of_reset, of_update, of_fresh * reset}, 1);
  return {of_input, of_hidden, given * update, of_input.sum(0), of_hidden.sum(0)};
}

}  // namespace

Twins recurrent_twins() {
  return {{"aten::_cudnn_rnn", cudnn_rnn},
          {"aten::_cudnn_rnn_backward", cudnn_rnn_backward},
          {"aten::_thnn_fused_lstm_cell", lstm_cell},
          {"aten::_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
          {"aten::_thnn_fused_gru_cell", gru_cell},
          {"aten::_thnn_fused_gru_cell_backward", gru_cell_backward}};
}

}  // namespace rebatch::simulator
