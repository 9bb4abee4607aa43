// What a job file can say about Demucs. Names and defaults are the reference's.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/job/settings.h"
#include "trainers/audio/pairs.h"
#include "trainers/audio/segments.h"

namespace rebatch::demucs {

struct Architecture {
  std::int64_t hidden = 48;
  std::int64_t depth = 5;
  std::int64_t kernel_size = 8;
  std::int64_t stride = 4;
  std::int64_t resample = 4;
  double growth = 2;
  std::int64_t max_hidden = 10000;
  bool causal = true;
  bool glu = true;
  bool normalize = true;
  double floor = 1e-3;
  double rescale = 0.1;

  // The channels of each level, outermost first.
  std::vector<std::int64_t> widths() const;
  // The least length from `length` up at which no convolution has samples left over.
  std::int64_t valid_length(std::int64_t length) const;
};

enum class Distance { kL1, kL2, kHuber };

struct LossOptions {
  Distance distance = Distance::kL1;
  bool stft = false;
  double stft_sc_factor = 0.5;
  double stft_mag_factor = 0.5;
};

struct Augmentation {
  bool remix = false;
  double bandmask = 0;     // the widest band, as a share of the mel scale
  std::int64_t shift = 0;  // in samples
  bool shift_same = false;
  double revecho = 0;  // a probability
};

struct Options {
  Architecture architecture;
  LossOptions loss;
  Augmentation augmentation;
  int sample_rate = 16000;
  fs::path train;
  std::optional<fs::path> valid;
  Matching matching = Matching::kName;
  Segmenting segmenting{};
};

Options read_options(Settings& settings);

}  // namespace rebatch::demucs
