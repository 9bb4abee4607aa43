#include "trainers/audio/dsp.h"

#include <fmt/format.h>
#include <soxr.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace rebatch {
namespace {

double dot(Samples a, Samples b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus{}, std::multiplies<double>{});
}

Signal without_mean(Samples signal) {
  const double mean = std::accumulate(signal.begin(), signal.end(), 0.0) / signal.size();
  Signal centred(signal.begin(), signal.end());
  for (float& sample : centred) sample -= mean;
  return centred;
}

}  // namespace

std::int64_t resampled_length(std::int64_t length, int from_rate, int to_rate) {
  return (length * to_rate + from_rate / 2) / from_rate;
}

Signal resample(Samples signal, int from_rate, int to_rate) {
  if (from_rate == to_rate || signal.empty()) return {signal.begin(), signal.end()};
  Signal result(resampled_length(signal.size(), from_rate, to_rate));
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  if (const soxr_error_t error =
          soxr_oneshot(from_rate, to_rate, 1, signal.data(), signal.size(), nullptr, result.data(),
                       result.size(), nullptr, nullptr, &quality, nullptr)) {
    throw std::runtime_error(fmt::format("cannot resample from {} to {} Hz: {}", from_rate, to_rate, error));
  }
  return result;
}

Signal filter(Samples signal, std::span<const Tap> taps) {
  // A block's sums stay in registers while the taps go by, and the padding spares the loop any bounds.
  constexpr std::int64_t kBlock = 32;
  const std::int64_t length = std::ssize(signal);
  std::int64_t before = 0;
  std::int64_t after = 0;
  for (const Tap& tap : taps) {
    before = std::max(before, tap.delay);
    after = std::max(after, -tap.delay);
  }
  Signal padded(before + length + after + kBlock);
  std::ranges::copy(signal, padded.begin() + before);

  Signal result(length + kBlock);
  for (std::int64_t start = 0; start < length; start += kBlock) {
    std::array<float, kBlock> sums{};
    for (const Tap& tap : taps) {
      const float* source = &padded[before + start - tap.delay];
#pragma GCC unroll 32
      for (std::int64_t i = 0; i < kBlock; ++i) sums[i] += tap.gain * source[i];
    }
    std::ranges::copy(sums, result.begin() + start);
  }
  result.resize(length);
  return result;
}

void scale(Signal& signal, double gain) {
  for (float& sample : signal) sample *= static_cast<float>(gain);
}

void add(Signal& signal, Samples other, double gain) {
  for (std::size_t i = 0; i < signal.size(); ++i) signal[i] += static_cast<float>(gain) * other[i];
}

double rms(Samples signal) { return signal.empty() ? 0 : std::sqrt(dot(signal, signal) / signal.size()); }

double peak(Samples signal) {
  float largest = 0;
  for (const float sample : signal) largest = std::max(largest, std::abs(sample));
  return largest;
}

double si_snr(Samples clean, Samples estimate) {
  constexpr double kTiny = 1e-12;  // keeps a perfect or a silent estimate finite
  Signal target = without_mean(clean);
  Signal error = without_mean(estimate);
  scale(target, dot(target, error) / (dot(target, target) + kTiny));
  add(error, target, -1);
  return 10 * std::log10(dot(target, target) / (dot(error, error) + kTiny) + kTiny);
}

}  // namespace rebatch
