#include "trainers/models/yukarin/voice.h"

#include <ATen/ATen.h>
#include <world/cheaptrick.h>
#include <world/d4c.h>
#include <world/harvest.h>
#include <world/stonemask.h>
#include <world/synthesis.h>

#include <algorithm>
#include <cmath>

namespace rebatch::yukarin {
namespace {

constexpr double kFramePeriodMs = 1000.0 / kFramesPerSecond;

std::vector<double*> rows_of(Spectra& spectra) {
  std::vector<double*> rows(spectra.size() / kBins);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = &spectra[i * kBins];
  return rows;
}

// The samples that the windows of some frames reach, and those frames' times among them.
struct Excerpt {
  Excerpt(const Voice& voice, std::int64_t first, std::int64_t count) : times(count) {
    const std::int64_t start = std::max<std::int64_t>(first * voice.rate / kFramesPerSecond - kFftSize, 0);
    const Signal signal = voice.read(start, (first + count) * voice.rate / kFramesPerSecond + kFftSize);
    samples.assign(signal.begin(), signal.end());
    for (std::int64_t i = 0; i < count; ++i) {
      times[i] = static_cast<double>(first + i) / kFramesPerSecond - static_cast<double>(start) / voice.rate;
    }
  }

  std::vector<double> samples;
  std::vector<double> times;
};

}  // namespace

Pitch estimate_pitch(Samples signal, int rate) {
  const std::vector<double> samples(signal.begin(), signal.end());
  HarvestOption option;
  InitializeHarvestOption(&option);
  option.frame_period = kFramePeriodMs;
  const int frames = GetSamplesForHarvest(rate, samples.size(), kFramePeriodMs);
  std::vector<double> times(frames);
  Pitch rough(frames);
  Pitch refined(frames);
  Harvest(samples.data(), samples.size(), rate, &option, times.data(), rough.data());
  StoneMask(samples.data(), samples.size(), rate, times.data(), rough.data(), frames, refined.data());
  return refined;
}

Spectra log_envelope(const Voice& voice, std::int64_t first, const Pitch& pitch) {
  const Excerpt excerpt(voice, first, std::ssize(pitch));
  CheapTrickOption option;
  InitializeCheapTrickOption(voice.rate, &option);
  option.fft_size = kFftSize;
  Spectra envelope(pitch.size() * kBins);
  CheapTrick(excerpt.samples.data(), excerpt.samples.size(), voice.rate, excerpt.times.data(), pitch.data(),
             pitch.size(), &option, rows_of(envelope).data());
  at::from_blob(envelope.data(), {std::ssize(envelope)}, at::kDouble).log_();
  return envelope;
}

Spectra aperiodicity(const Voice& voice, std::int64_t first, const Pitch& pitch) {
  const Excerpt excerpt(voice, first, std::ssize(pitch));
  D4COption option;
  InitializeD4COption(&option);
  Spectra shares(pitch.size() * kBins);
  D4C(excerpt.samples.data(), excerpt.samples.size(), voice.rate, excerpt.times.data(), pitch.data(),
      pitch.size(), kFftSize, &option, rows_of(shares).data());
  return shares;
}

Signal synthesise(const Pitch& pitch, Spectra log_envelope, Spectra aperiodicity, int rate,
                  std::int64_t samples) {
  // Far beyond any recording: it keeps an untrained network's sound finite.
  constexpr double kWidest = 60;
  for (double& value : log_envelope) value = std::exp(std::clamp(value, -kWidest, kWidest));
  std::vector<double> sound(samples);
  Synthesis(pitch.data(), pitch.size(), rows_of(log_envelope).data(), rows_of(aperiodicity).data(), kFftSize,
            kFramePeriodMs, rate, samples, sound.data());
  Signal signal(sound.begin(), sound.end());
  scale(signal, 1 / std::max(peak(signal), 1.0));
  return signal;
}

}  // namespace rebatch::yukarin
