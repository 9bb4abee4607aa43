#include "trainers/kernels/gru.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "trainers/kernels/gradient.h"
#include "trainers/kernels/matrix.h"
#include "trainers/kernels/pointwise.h"
#include "trainers/kernels/simd.h"

namespace rebatch::kernels {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Of one step of one example. `candidate_sum` is the state's part of it, before the reset.
struct GruUnit {
  float reset;
  float update;
  float candidate;
  float candidate_sum;

  static GruUnit of(const float* input, const float* state, std::int64_t width) {
    const float reset = fast_sigmoid(input[0] + state[0]);
    return {reset, fast_sigmoid(input[width] + state[width]),
            fast_tanh(input[2 * width] + reset * state[2 * width]), state[2 * width]};
  }

  float next_state(float before) const { return candidate + update * (before - candidate); }
};

// `states` starts with the one before the first step, and `units` has the four values of a GruUnit.
struct GruTrace {
  at::Tensor states;
  at::Tensor units;
};

template <typename T>
GruTrace run_gru(const at::Tensor& input_sums, const at::Tensor& state, const at::Tensor& weight,
                 const at::Tensor& bias) {
  constexpr at::ScalarType kType = c10::CppTypeToScalarType<T>::value;
  const std::int64_t steps = input_sums.size(0);
  const std::int64_t examples = state.size(0);
  const std::int64_t width = state.size(1);
  GruTrace trace{at::empty({steps + 1, examples, width}, at::kFloat),
                 at::empty({steps, examples, 4 * width}, kType)};
  trace.states[0].copy_(state);

  const PackedMatrix recurrent(weight.t(), kType);
  const Rows rows(trace.states);
  const at::Tensor sums = bias.expand({examples, -1}).clone(at::MemoryFormat::Contiguous);
  const float* inputs = input_sums.const_data_ptr<float>();
  const float* biases = bias.const_data_ptr<float>();
  auto* state_sums = sums.data_ptr<float>();
  auto* states = trace.states.data_ptr<float>();
  T* units = trace.units.data_ptr<T>();
  for (std::int64_t first = 0; first < steps * examples; first += examples) {
    recurrent.add_times(rows.slice(first, examples), sums);
    for_each_row(examples, 3 * width, [=](std::int64_t example) {
      const std::int64_t row = first + example;
      float* own_sums = state_sums + 3 * example * width;
      T* to = units + 4 * row * width;
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        const auto unit = GruUnit::of(inputs + 3 * row * width + i, own_sums + i, width);
        states[(row + examples) * width + i] = unit.next_state(states[row * width + i]);
        store(to[i], unit.reset);
        store(to[width + i], unit.update);
        store(to[2 * width + i], unit.candidate);
        store(to[3 * width + i], unit.candidate_sum);
      }
      std::copy_n(biases, 3 * width, own_sums);
    });
  }
  return trace;
}

struct GruGradients {
  at::Tensor input_sums;
  at::Tensor state_sums;
  at::Tensor state;
};

template <typename T>
GruGradients unwind_gru(const at::Tensor& output_gradient, const at::Tensor& weight, const GruTrace& trace) {
  const std::int64_t steps = output_gradient.size(0);
  const std::int64_t examples = output_gradient.size(1);
  const std::int64_t width = output_gradient.size(2);
  GruGradients result{at::empty({steps, examples, 3 * width}, at::kFloat),
                      at::empty({steps, examples, 3 * width}, trace.units.options()),
                      at::zeros({examples, width}, at::kFloat)};

  const PackedMatrix recurrent(weight, trace.units.scalar_type());
  const Rows rows(result.state_sums);
  const float* given = output_gradient.const_data_ptr<float>();
  const float* states = trace.states.const_data_ptr<float>();
  const T* units = trace.units.const_data_ptr<T>();
  auto* of_inputs = result.input_sums.data_ptr<float>();
  T* of_states = result.state_sums.data_ptr<T>();
  auto* carried = result.state.data_ptr<float>();
  for (std::int64_t first = (steps - 1) * examples; first >= 0; first -= examples) {
    for_each_row(examples, 3 * width, [=](std::int64_t example) {
      const std::int64_t row = first + example;
      const T* from = units + 4 * row * width;
      float* of_input = of_inputs + 3 * row * width;
      T* of_state = of_states + 3 * row * width;
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        const float reset = load(from[i]);
        const float update = load(from[width + i]);
        const float candidate = load(from[2 * width + i]);
        const float whole = given[row * width + i] + carried[example * width + i];
        const float of_candidate = whole * (1 - update) * (1 - candidate * candidate);
        const float of_update = whole * (states[row * width + i] - candidate) * update * (1 - update);
        const float of_reset = of_candidate * load(from[3 * width + i]) * reset * (1 - reset);
        of_input[i] = of_reset;
        of_input[width + i] = of_update;
        of_input[2 * width + i] = of_candidate;
        store(of_state[i], of_reset);
        store(of_state[width + i], of_update);
        store(of_state[2 * width + i], of_candidate * reset);
        carried[example * width + i] = whole * update;
      }
    });
    recurrent.add_times(rows.slice(first, examples), result.state);
  }
  return result;
}

struct GruLayer : torch::autograd::Function<GruLayer> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input_sums, const at::Tensor& state,
                            const at::Tensor& weight, const at::Tensor& bias) {
    GruTrace trace;
    with_type(working_type(weight),
              [&]<typename T>(T) { trace = run_gru<T>(input_sums, state, weight, bias); });
    context->save_for_backward({weight, bias, trace.states, trace.units});
    return trace.states.slice(0, 1);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const GruTrace trace{saved[2], saved[3]};
    const at::ScalarType type = trace.units.scalar_type();
    GruGradients found;
    with_type(type,
              [&]<typename T>(T) { found = unwind_gru<T>(gradients[0].contiguous(), saved[0], trace); });
    add_outer(gradient_of(saved[0]), found.state_sums, trace.states.slice(0, 0, -1), type);
    add_column_sums(gradient_of(saved[1]), found.state_sums.flatten(0, 1));
    return {found.input_sums, found.state, {}, {}};
  }
};

}  // namespace

at::Tensor gru(const at::Tensor& input_sums, const at::Tensor& state, const at::Tensor& weight_hh,
               const at::Tensor& bias_hh) {
  return GruLayer::apply(input_sums.contiguous(), state, weight_hh, bias_hh);
}

void advance_gru(const at::Tensor& input_sums, const at::Tensor& state_sums, at::Tensor& state) {
  if (state.is_cuda()) {
    state = std::get<0>(at::_thnn_fused_gru_cell(input_sums, state_sums, state));
    return;
  }
  const std::int64_t width = state.size(1);
  const float* inputs = input_sums.const_data_ptr<float>();
  const float* sums = state_sums.const_data_ptr<float>();
  auto* states = state.data_ptr<float>();
  for_each_row(state.size(0), 3 * width, [=](std::int64_t row) {
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) {
      const std::int64_t place = 3 * row * width + i;
      states[row * width + i] =
          GruUnit::of(inputs + place, sums + place, width).next_state(states[row * width + i]);
    }
  });
}

}  // namespace rebatch::kernels
