#include "trainers/models/demucs/resample.h"

#include <ATen/ATen.h>

#include <cmath>
#include <numbers>

#include "trainers/kernels/gradient.h"
#include "trainers/kernels/matrix.h"
#include "trainers/kernels/support.h"
#include "trainers/nn/upload.h"

namespace rebatch::demucs {
namespace {

constexpr std::int64_t kBlock = 64;
constexpr std::int64_t kWindow = kBlock + 2 * kSincZeros - 1;

// [block, window]: each row has the windowed sinc that gives the value halfway between two samples, one place
// further right. Not by at::sinc, whose CUDA kernel is compiled at run time.
at::Tensor band_of_taps(at::Device device) {
  static const std::vector<float> kValues = [] {
    std::vector<float> band(kBlock * kWindow);
    for (std::int64_t tap = 0; tap < 2 * kSincZeros; ++tap) {
      const double angle = std::numbers::pi * (tap - (kSincZeros - 0.5));
      const double value = std::sin(angle) / angle * (0.5 + 0.5 * std::cos(angle / kSincZeros));
      for (std::int64_t row = 0; row < kBlock; ++row) band[row * kWindow + row + tap] = value;
    }
    return band;
  }();
  return upload(kValues, device).view({kBlock, kWindow});
}

// result[n] = sum over j of taps[j] * signal[n + j - lead]. A convolution with one channel wastes most of
// a vector unit, so blocks of samples are multiplied by a banded matrix.
at::Tensor filtered(const at::Tensor& signal, std::int64_t lead) {
  const at::Tensor band = band_of_taps(signal.device());
  const std::int64_t length = signal.size(1);
  const std::int64_t blocks = kernels::divide_up(length, kBlock);
  at::Tensor sums;
  if (kernels::serves(signal)) {
    sums =
        kernels::PackedMatrix(band.t(), at::kFloat)
            .times(kernels::Rows::windows(signal.contiguous().unsqueeze(2), kWindow, kBlock, lead, blocks));
  } else {
    const at::Tensor padded =
        at::constant_pad_nd(signal, {lead, (blocks - 1) * kBlock + kWindow - length - lead});
    sums = at::linear(padded.unfold(1, kWindow, kBlock).contiguous(), band);
  }
  return sums.view({signal.size(0), -1}).narrow(1, 0, length);
}

// The taps are symmetric, so backward is the same filter.
at::Tensor interpolate(const at::Tensor& signal, std::int64_t lead) {
  return kernels::with_backward(filtered(signal.detach(), lead), {signal},
                                [lead](const at::Tensor& gradient) {
                                  return std::vector{filtered(gradient, 2 * kSincZeros - 1 - lead)};
                                });
}

}  // namespace

at::Tensor double_rate(const at::Tensor& signal) {
  return at::stack({signal, interpolate(signal, kSincZeros - 1)}, 2).flatten(1);
}

at::Tensor halve_rate(const at::Tensor& signal) {
  const auto phases = at::constant_pad_nd(signal, {0, signal.size(1) % 2}).unflatten(1, {-1, 2}).unbind(2);
  return (phases[0] + interpolate(phases[1], kSincZeros)) / 2;
}

}  // namespace rebatch::demucs
