#include "trainers/models/demucs/recurrence.h"

#include <ATen/ATen.h>

#include "trainers/nn/recurrent.h"
#include "trainers/nn/rounding.h"

namespace rebatch::demucs {

at::Tensor Recurrence::operator()(const at::Tensor& input, State* state) const {
  const std::size_t directions = weights.size() / kLstmLayers;
  at::Tensor signal = input.transpose(0, 1);
  for (std::size_t layer = 0; layer < kLstmLayers; ++layer) {
    signal = lstm_layer(signal, std::span(weights).subspan(layer * directions, directions),
                        state != nullptr ? &(*state)[layer] : nullptr);
  }
  const at::ScalarType type = input.scalar_type();
  if (directions == 2) signal = at::linear(signal, rounded(merge.weight, type), rounded(merge.bias, type));
  return signal.transpose(0, 1);
}

}  // namespace rebatch::demucs
