#include "trainers/models/yukarin/envelope_sets.h"

#include <ATen/ATen.h>

#include "common/error.h"
#include "trainers/audio/index.h"
#include "trainers/models/yukarin/pitch.h"
#include "trainers/models/yukarin/smoothing.h"

namespace rebatch::yukarin {
namespace {

constexpr std::int64_t kWidth = kBins - 1;

struct Voices {
  std::vector<Voice> voices;
  std::string fingerprint;
};

// The recordings of a folder whose places in a fixed shuffle are in [first, end).
Voices select_voices(const fs::path& folder, const Options& options, Scan scan, std::int64_t first,
                     std::int64_t end) {
  const AudioIndex index = index_audio(folder, scan == Scan::kVerify ? Recheck::kFiles : Recheck::kFolders);
  const std::int64_t count = std::ssize(index.files);
  if (first >= count) {
    throw UserError("{} has {} recordings, and {} are held out for validation; lower data.num_test",
                    folder.string(), count, first);
  }
  Voices chosen;
  std::string listing = std::to_string(options.sample_rate);
  for (std::int64_t i = 0; i < count; ++i) {
    if (const std::int64_t place = permute(i, count, 0); place < first || place >= end) continue;
    const AudioFile& file = index.files[i];
    chosen.voices.push_back({file, options.sample_rate});
    listing += fmt::format("\n{}/{}/{}", index.name(file), file.frames, file.rate);
  }
  chosen.fingerprint = digest(listing);
  if (scan == Scan::kVerify) cache_pitch(chosen.voices, chosen.fingerprint);
  return chosen;
}

// The rows that `spectra` leaves out, `before` it and after, are zeros.
at::Tensor placed(const Spectra& spectra, std::int64_t before, std::int64_t frames) {
  at::Tensor result = at::empty({frames, kWidth}, at::kFloat);
  float* values = result.data_ptr<float>();
  std::fill_n(values, result.numel(), 0);
  for (std::int64_t frame = 0; frame * kBins < std::ssize(spectra); ++frame) {
    std::copy_n(&spectra[frame * kBins], kWidth, values + (before + frame) * kWidth);
  }
  return result;
}

// The values of Random::normal, with its logarithms and cosines on the vector unit.
void add_normal_noise(std::span<float> values, double offset, double deviation, Random& random) {
  constexpr std::int64_t kBlock = 8 * kWidth;
  const at::Tensor radii = at::empty({kBlock}, at::kDouble);
  const at::Tensor angles = at::empty({kBlock}, at::kDouble);
  double* radius = radii.data_ptr<double>();
  double* angle = angles.data_ptr<double>();
  for (std::int64_t first = 0; first < std::ssize(values); first += kBlock) {
    for (std::int64_t i = 0; i < kBlock; ++i) {
      radius[i] = 1 - random.uniform();
      angle[i] = random.uniform(0, 2 * std::numbers::pi);
    }
    radii.log_().mul_(-2).sqrt_().mul_(angles.cos_());
    for (std::int64_t i = 0; i < std::min(kBlock, std::ssize(values) - first); ++i)
      values[first + i] += offset + deviation * radius[i];
  }
}

class Envelopes final : public Dataset {
 public:
  Envelopes(Voices set, const Options& options, bool for_samples = false)
      : set_(std::move(set)),
        options_(options),
        smoothing_(options.order, options.alpha),
        for_samples_(for_samples) {}

  std::int64_t size() const override { return std::ssize(set_.voices); }
  std::string describe(std::int64_t index) const override { return set_.voices[index].file.path; }
  std::string fingerprint() const override { return set_.fingerprint; }

  Example read(std::int64_t index) const override {
    const Voice& voice = set_.voices[index];
    const Pitch pitch = pitch_of(voice, 0, std::min(voice.frames(), options_.train_crop_size), Cache::kYes);
    const Spectra detailed = log_envelope(voice, 0, pitch);
    Example example{without_top_bin(smoothing_(detailed)), without_top_bin(detailed)};
    if (for_samples_)
      example.insert(example.end(), {at::tensor(pitch), at::tensor(aperiodicity(voice, 0, pitch))});
    return example;
  }

  Example draw(const Draw& draw) const override { return drawn_crop(draw, options_.train_crop_size); }
  Example draw_small(const Draw& draw) const override { return drawn_crop(draw, kFrameUnit); }

 private:
  Example drawn_crop(const Draw& draw, std::int64_t crop) const {
    const Voice& voice = set_.voices[draw.example()];
    const std::int64_t frames = voice.frames();
    Random random = draw.random(kCrop);
    // A short recording gets a crop's length of zeros around it, so the crop may miss some or all of it.
    const std::int64_t padding = frames < crop ? random.below(crop - frames + 1) : 0;
    const std::int64_t start = random.below((frames < crop ? frames : frames - crop) + 1) - padding;
    const std::int64_t first = std::max<std::int64_t>(start, 0);
    const std::int64_t count = std::min(start + crop, frames) - first;

    const Spectra detailed =
        count > 0 ? log_envelope(voice, first, pitch_of(voice, first, count, Cache::kYes)) : Spectra();
    const at::Tensor smooth = placed(smoothing_(detailed), first - start, crop);
    spoil({smooth.data_ptr<float>(), static_cast<std::size_t>(smooth.numel())}, draw);
    return {smooth, placed(detailed, first - start, crop)};
  }

  void spoil(std::span<float> input, const Draw& draw) const {
    const Augmentation& augment = options_.augmentation;
    const double deviation = std::abs(draw.random(kBlur).normal()) * augment.blur_size_factor;
    for (std::size_t frame = 0; frame < input.size(); frame += kWidth)
      blur(input.subspan(frame, kWidth), deviation);
    Random random = draw.random(kNoise);
    const double offset = augment.input_global_noise * random.normal();
    add_normal_noise(input, offset, augment.input_local_noise, random);
  }

  Voices set_;
  Options options_;
  Smoothing smoothing_;
  bool for_samples_;
};

constexpr std::int64_t kAll = std::numeric_limits<std::int64_t>::max();

}  // namespace

at::Tensor without_top_bin(const Spectra& spectra) { return placed(spectra, 0, std::ssize(spectra) / kBins); }

Spectra with_top_bin(const at::Tensor& envelope) {
  const at::Tensor whole = at::cat({envelope, envelope.slice(1, -1)}, 1).cpu().contiguous();
  return {whole.const_data_ptr<float>(), whole.const_data_ptr<float>() + whole.numel()};
}

std::unique_ptr<Dataset> training_crops(const Options& options, Scan scan) {
  return std::make_unique<Envelopes>(select_voices(options.train, options, scan, options.num_test, kAll),
                                     options);
}

std::unique_ptr<Dataset> validation_starts(const Options& options, Scan scan) {
  if (!options.valid && options.num_test == 0) return nullptr;
  return std::make_unique<Envelopes>(select_voices(options.valid.value_or(options.train), options, scan, 0,
                                                   options.valid ? kAll : options.num_test),
                                     options);
}

std::unique_ptr<Dataset> sample_starts(const Options& options, Scan scan) {
  constexpr std::int64_t kSamples = 2;
  const std::int64_t count =
      options.valid || options.num_test == 0 ? kSamples : std::min(kSamples, options.num_test);
  return std::make_unique<Envelopes>(
      select_voices(options.valid.value_or(options.train), options, scan, 0, count), options, true);
}

}  // namespace rebatch::yukarin
