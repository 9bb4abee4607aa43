// Demucs's encoder and decoder blocks, on signals of [examples, frames, channels].
#pragma once

#include <ATen/core/Tensor.h>

namespace rebatch::demucs {

struct Layer {
  at::Tensor weight;
  at::Tensor bias;
};

struct Block {
  Layer strided;  // a convolution in the encoder, a transposed one in the decoder
  Layer gate;     // a 1 x 1 convolution before a GLU or a ReLU
  std::int64_t stride;
  bool glu;
  bool outermost;  // the strided layer touches the waveform

  // bf16's eight bits would give the waveform a noise floor of their own.
  at::ScalarType strided_type(at::ScalarType inner) const { return outermost ? at::kFloat : inner; }
};

// The strided layer, a ReLU and the gate. The result has the given type. Backward adds to the parameters'
// grad(). With `recompute` it has only the block's input and result to go by.
at::Tensor encode(const Block& block, const at::Tensor& input, at::ScalarType type, bool recompute);
// The gate on input + skip, the strided layer and, unless outermost, a ReLU. It keeps only its inputs and
// result.
at::Tensor decode(const Block& block, const at::Tensor& input, const at::Tensor& skip);

// The same through the CPU kernels.
at::Tensor encode_on_cpu(const Block& block, const at::Tensor& input, at::ScalarType type, bool recompute);
at::Tensor decode_on_cpu(const Block& block, const at::Tensor& input, const at::Tensor& skip, bool recompute);

}  // namespace rebatch::demucs
