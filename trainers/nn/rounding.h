// Parameters in the type and layout in which a pass uses them. A plain cast costs a GPU three kernels for
// each tensor: the cast, the gradient's cast, and the sum into grad(). These cost fewer.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace rebatch {

// `factor` times the weight. Two kernels, and none if the weight is as wanted already.
at::Tensor rounded(const at::Tensor& weight, at::ScalarType type,
                   at::MemoryFormat format = at::MemoryFormat::Contiguous, double factor = 1);

// Five kernels for all of them. The copies lie one after the other in a buffer of their own.
std::vector<at::Tensor> rounded_together(const std::vector<at::Tensor>& parameters, at::ScalarType type);

}  // namespace rebatch
