#include "trainers/models/demucs/loss.h"

#include <ATen/ATen.h>

#include <array>

namespace rebatch::demucs {
namespace {

struct Resolution {
  std::int64_t fft;
  std::int64_t hop;
  std::int64_t window;
};

constexpr std::array<Resolution, 3> kResolutions = {{{1024, 120, 600}, {2048, 240, 1200}, {512, 50, 240}}};

at::Tensor magnitudes(const at::Tensor& signal, const Resolution& resolution) {
  constexpr double kLeastPower = 1e-7;
  const std::int64_t half = resolution.fft / 2;
  // A signal too short to be reflected gets zeros first.
  const at::Tensor lengthened =
      at::constant_pad_nd(signal, {0, std::max<std::int64_t>(half + 1 - signal.size(1), 0)});
  const at::Tensor spectrum = at::stft(
      at::reflection_pad1d(lengthened, {half, half}), resolution.fft, resolution.hop, resolution.window,
      at::hann_window(resolution.window, signal.options()), /*normalized=*/false, /*onesided=*/true,
      /*return_complex=*/true);
  const auto parts = at::view_as_real(spectrum).unbind(-1);
  return (parts[0].square() + parts[1].square()).clamp_min(kLeastPower).sqrt();
}

// Each has one value for each resolution.
struct SpectralTerms {
  at::Tensor error_energy;
  at::Tensor clean_energy;
  at::Tensor log_distance;  // a mean
};

SpectralTerms spectral_terms(const at::Tensor& estimate, const at::Tensor& clean) {
  std::vector<at::Tensor> error_energy;
  std::vector<at::Tensor> clean_energy;
  std::vector<at::Tensor> log_distance;
  for (const Resolution& resolution : kResolutions) {
    const at::Tensor found = magnitudes(estimate, resolution);
    const at::Tensor wanted = magnitudes(clean, resolution);
    error_energy.push_back((wanted - found).square().sum());
    clean_energy.push_back(wanted.square().sum());
    log_distance.push_back((wanted.log() - found.log()).abs().mean());
  }
  return {at::stack(error_energy), at::stack(clean_energy), at::stack(log_distance)};
}

at::Tensor energies(const SpectralTerms& terms) {
  return at::cat({terms.error_energy.detach(), terms.clean_energy});
}

// With A and C the global energies, the loss is sqrt(A / C). A part a of A has a / sqrt(A C) of its value,
// and half that expression's gradient.
at::Tensor convergence_part(const at::Tensor& error_energy, const at::Tensor& global_energies) {
  const auto roots = global_energies.sqrt().chunk(2);
  const at::Tensor weight = at::where(roots[0] > 0, 0.5 / (roots[0] * roots[1]), 0);
  return ((error_energy + error_energy.detach()) * weight).mean();
}

at::Tensor mean_distance(Distance distance, const at::Tensor& estimate, const at::Tensor& clean) {
  if (distance == Distance::kL2) return at::mse_loss(estimate, clean);
  if (distance == Distance::kHuber) return at::smooth_l1_loss(estimate, clean);
  return at::l1_loss(estimate, clean);
}

}  // namespace

std::int64_t loss_statistics_size(const LossOptions& options) {
  return options.stft && options.stft_sc_factor > 0 ? 2 * kResolutions.size() : 0;
}

at::Tensor loss_statistics(const at::Tensor& estimate, const at::Tensor& clean) {
  return energies(spectral_terms(estimate, clean));
}

at::Tensor loss_part(const LossOptions& options, const at::Tensor& estimate, const at::Tensor& clean,
                     const Context& context) {
  const double share = static_cast<double>(clean.size(0)) / context.examples;
  at::Tensor loss = share * mean_distance(options.distance, estimate, clean);
  if (!options.stft) return loss;
  const SpectralTerms terms = spectral_terms(estimate, clean);
  const at::Tensor global_energies =
      context.statistics.defined() ? context.statistics : context.sum_statistics(energies(terms));
  return loss + options.stft_sc_factor * convergence_part(terms.error_energy, global_energies) +
         options.stft_mag_factor * share * terms.log_distance.mean();
}

}  // namespace rebatch::demucs
