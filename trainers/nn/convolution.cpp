#include "trainers/nn/convolution.h"

#include <ATen/ATen.h>

#include "trainers/nn/rounding.h"

namespace rebatch {
namespace {

// 3x3 to 4x4: the sum of the four copies that are shifted by a pixel, divided by `divisor`. The CPU pools far
// faster in channels-last, but there CUDA's backward ignores the padding in torch 2.11 (pytorch#188344).
// Three dimensions rule that layout out.
at::Tensor spread_kernel(const at::Tensor& weight, std::int64_t divisor) {
  const at::Tensor planes = weight.is_cpu() ? channels_last(weight, at::kFloat) : weight.flatten(0, 1);
  return at::avg_pool2d(planes, 2, 1, 1, false, true, divisor).view({weight.size(0), weight.size(1), 4, 4});
}

}  // namespace

at::Tensor channels_last(const at::Tensor& images, at::ScalarType type) {
  return images.to(type, false, false, at::MemoryFormat::ChannelsLast)
      .contiguous(at::MemoryFormat::ChannelsLast);
}

Convolution::Convolution(const at::Tensor& weight, const at::Tensor& bias, Shape shape, at::ScalarType type)
    : weight_(rounded(weight, type, at::MemoryFormat::ChannelsLast)),
      bias_(bias.defined() ? rounded(bias, type) : bias),
      shape_(shape) {}

Convolution Convolution::then_halved(const at::Tensor& weight, const at::Tensor& bias, at::ScalarType type) {
  return {spread_kernel(weight, 4), bias, {.stride = 2, .padding = 1}, type};
}

Convolution Convolution::after_doubling(const at::Tensor& weight, const at::Tensor& bias,
                                        at::ScalarType type) {
  return {spread_kernel(weight.flip({2, 3}).transpose(0, 1), 1),
          bias,
          {.stride = 2, .padding = 1, .transposed = true},
          type};
}

at::Tensor Convolution::apply(const at::Tensor& images, const at::Tensor& bias) const {
  const at::ScalarType type = weight_.scalar_type();
  return channels_last(at::convolution(channels_last(images, type), weight_, bias, shape_.stride,
                                       shape_.padding, 1, shape_.transposed, 0, 1),
                       type);
}

}  // namespace rebatch
