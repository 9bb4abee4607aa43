// Location-sensitive attention.
#pragma once

#include "trainers/kernels/loop.h"
#include "trainers/models/tacotron2/layers.h"
#include "trainers/models/tacotron2/options.h"

namespace rebatch::tacotron2 {

struct AttentionWeights {
  AttentionWeights(ParameterList& list, const Architecture& shape);

  at::Tensor query;
  at::Tensor key;
  at::Tensor energy;
  at::Tensor location_filters;
  at::Tensor location_dense;
};

// For one batch of texts. Its methods run without autocast.
class Attention {
 public:
  // `memory` is [examples, symbols, width], and `present` says which of its symbols are no padding.
  Attention(const AttentionWeights& weights, const at::Tensor& memory, const at::Tensor& present);

  // [examples, symbols], from the last step's and the sum of all steps' so far.
  at::Tensor weights(const at::Tensor& query, const at::Tensor& last, const at::Tensor& so_far) const;
  // The weighted sum of the memory.
  at::Tensor attend(const at::Tensor& weights) const;

 private:
  at::Tensor memory_;
  at::Tensor keys_;
  at::Tensor absent_;  // 0, or minus infinity for padding
  at::Tensor margin_;  // zeros to pad the weights with, after them and before them
  at::Tensor short_margin_;
  at::Tensor energy_;
  kernels::LoopLinear from_query_;
  kernels::LoopLinear from_location_;
};

}  // namespace rebatch::tacotron2
