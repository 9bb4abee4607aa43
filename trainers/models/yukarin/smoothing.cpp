#include "trainers/models/yukarin/smoothing.h"

#include <ATen/ATen.h>

#include <cmath>
#include <numbers>

namespace rebatch::yukarin {
namespace {

// One step of the frequency warping of a cepstrum (Oppenheim and Johnson, 1972), for a zero coefficient.
std::vector<double> warp_step(const std::vector<double>& before, double alpha) {
  std::vector<double> after{alpha * before[0]};
  for (std::size_t j = 1; j < before.size(); ++j) {
    after.push_back(j == 1 ? (1 - alpha * alpha) * before[0] + alpha * before[1]
                           : before[j - 1] + alpha * (before[j] - after[j - 1]));
  }
  return after;
}

// Row n is what coefficient n becomes.
std::vector<std::vector<double>> warping(std::int64_t inputs, std::int64_t outputs, double alpha) {
  std::vector<std::vector<double>> rows{std::vector<double>(outputs)};
  rows[0][0] = 1;
  while (std::ssize(rows) < inputs) rows.push_back(warp_step(rows.back(), alpha));
  return rows;
}

// An inner value of half a spectrum or cepstrum stands for its mirror image too.
double copies(std::int64_t index) { return index == 0 || index == kBins - 1 ? 1 : 2; }

at::Tensor as_rows(const Spectra& spectra) {
  return at::from_blob(const_cast<double*>(spectra.data()), {std::ssize(spectra) / kBins, kBins},
                       at::kDouble);
}

}  // namespace

Smoothing::Smoothing(std::int64_t order, double alpha)
    : to_cepstrum_((order + 1) * kBins), from_cepstrum_((order + 1) * kBins) {
  std::vector<double> cosines(kFftSize);
  for (int i = 0; i < kFftSize; ++i) cosines[i] = std::cos(2 * std::numbers::pi * i / kFftSize);
  const auto there = warping(kFftSize, order + 1, alpha);
  const auto back = warping(order + 1, kBins, -alpha);
  for (std::int64_t m = 0; m <= order; ++m) {
    for (std::int64_t bin = 0; bin < kBins; ++bin) {
      for (std::int64_t n = 0; n < kFftSize; ++n) {
        const double cosine = cosines[n * bin % kFftSize];
        to_cepstrum_[m * kBins + bin] += (n == 0 ? 0.5 : 1) * there[n][m] * copies(bin) * cosine / kFftSize;
        if (n < kBins) from_cepstrum_[m * kBins + bin] += (n == 0 ? 2 : copies(n)) * back[m][n] * cosine;
      }
    }
  }
}

Spectra Smoothing::operator()(const Spectra& log_envelope) const {
  Spectra smooth(log_envelope.size());
  if (smooth.empty()) return smooth;
  at::Tensor result = as_rows(smooth);
  at::mm_out(result, at::mm(as_rows(log_envelope), as_rows(to_cepstrum_).t()), as_rows(from_cepstrum_));
  return smooth;
}

void blur(std::span<float> frame, double deviation) {
  const std::int64_t radius = std::llround(4 * deviation);
  if (radius == 0) return;
  const std::int64_t size = std::ssize(frame);
  std::vector<double> sums(size);
  double total = 0;
  for (std::int64_t offset = -radius; offset <= radius; ++offset) {
    const double weight = std::exp(-0.5 * offset * offset / (deviation * deviation));
    total += weight;
    for (std::int64_t bin = 0; bin < size; ++bin) {
      const std::int64_t folded = (bin + offset + 2 * size * radius) % (2 * size);
      sums[bin] += weight * frame[std::min(folded, 2 * size - 1 - folded)];
    }
  }
  for (std::int64_t bin = 0; bin < size; ++bin) frame[bin] = sums[bin] / total;
}

}  // namespace rebatch::yukarin
