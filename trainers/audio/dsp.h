// Arithmetic on one channel of samples.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rebatch {

using Signal = std::vector<float>;
using Samples = std::span<const float>;

std::int64_t resampled_length(std::int64_t length, int from_rate, int to_rate);
Signal resample(Samples signal, int from_rate, int to_rate);

struct Tap {
  std::int64_t delay;  // in samples; negative looks ahead
  float gain;
};

// The sum of delayed, scaled copies of `signal`, at its own length. Samples outside it are zero.
Signal filter(Samples signal, std::span<const Tap> taps);

void scale(Signal& signal, double gain);
// signal += gain * other
void add(Signal& signal, Samples other, double gain = 1);

double rms(Samples signal);
double peak(Samples signal);

// Scale-invariant signal-to-noise ratio in dB, after removing each mean. The lengths are equal.
double si_snr(Samples clean, Samples estimate);

}  // namespace rebatch
