#include "trainers/nn/recurrent.h"

#include <ATen/ATen.h>

#include <numeric>

#include "trainers/kernels/support.h"
#include "trainers/nn/rounding.h"

namespace rebatch {
namespace {

// Two matrices and two biases, for one layer and direction.
constexpr std::size_t kTensorsInCell = 4;

// cuDNN wants all matrices and then all biases in one buffer. Given anything else, LibTorch makes that buffer
// itself, and prints a warning at each call.
std::vector<at::Tensor> as_cudnn_wants(const std::vector<at::Tensor>& parameters, at::ScalarType type) {
  std::vector<std::size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](std::size_t i) { return parameters[i].dim() == 2; });
  std::vector<at::Tensor> weights(parameters.size());
  for (std::size_t i = 0; i < order.size(); ++i) weights[i] = parameters[order[i]];
  const std::vector<at::Tensor> copies = rounded_together(weights, type);
  for (std::size_t i = 0; i < order.size(); ++i) weights[order[i]] = copies[i];
  return weights;
}

at::Tensor lstm_by_aten(const at::Tensor& input, std::span<const kernels::LstmWeights> directions,
                        kernels::LstmState* state) {
  std::vector<at::Tensor> parameters;
  for (const kernels::LstmWeights& own : directions) {
    parameters.insert(parameters.end(), {own.weight_ih, own.weight_hh, own.bias_ih, own.bias_hh});
  }
  const std::vector<at::Tensor> weights = as_cudnn_wants(parameters, input.scalar_type());
  const bool goes_on = state != nullptr && state->hidden.defined();
  at::Tensor hidden =
      goes_on ? state->hidden.unsqueeze(0)
              : at::zeros({std::ssize(directions), input.size(1), weights[1].size(1)}, input.options());
  at::Tensor cell = goes_on ? state->cell.unsqueeze(0) : hidden;
  std::vector<at::Tensor> parts =
      input.size(0) > kMostRecurrentSteps ? input.split(kMostRecurrentSteps) : std::vector{input};
  for (at::Tensor& part : parts) {
    std::tie(part, hidden, cell) =
        at::lstm(part, {hidden, cell}, weights, /*has_biases=*/true, /*num_layers=*/1, /*dropout=*/0,
                 /*train=*/at::GradMode::is_enabled(), /*bidirectional=*/directions.size() == 2,
                 /*batch_first=*/false);
  }
  if (state != nullptr) *state = {hidden[0], cell[0]};
  return parts.size() == 1 ? parts.front() : at::cat(parts);
}

}  // namespace

at::Tensor lstm_layer(const at::Tensor& input, std::span<const kernels::LstmWeights> directions,
                      kernels::LstmState* state) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const bool by_kernels = kernels::serves(input);
  if (directions.size() == 2 && (by_kernels || input.size(0) > kMostRecurrentSteps)) {
    return at::cat(
        {lstm_layer(input, directions.first(1)), lstm_layer(input.flip(0), directions.last(1)).flip(0)}, 2);
  }
  if (!by_kernels) return lstm_by_aten(input, directions, state);
  return state != nullptr ? kernels::lstm(input, directions[0], *state) : kernels::lstm(input, directions[0]);
}

Gru::Gru(const std::vector<at::Tensor>& parameters, at::ScalarType type, bool both_ways)
    : weights_(as_cudnn_wants(parameters, type)), both_ways_(both_ways) {}

at::Tensor Gru::operator()(const at::Tensor& input, const at::Tensor& start) const {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto cells = static_cast<std::int64_t>(weights_.size() / kTensorsInCell);
  const at::Tensor state =
      start.defined() ? start : at::zeros({cells, input.size(1), weights_[1].size(1)}, input.options());
  return std::get<0>(at::gru(input, state, weights_, /*has_biases=*/true, cells / (both_ways_ ? 2 : 1),
                             /*dropout=*/0, /*train=*/at::GradMode::is_enabled(), both_ways_,
                             /*batch_first=*/false));
}

}  // namespace rebatch
