// Makes training pairs from separate speech and noise.
#pragma once

#include <cstdint>
#include <utility>

#include "common/files.h"

namespace rebatch {

// The defaults are those of the DNS Challenge's synthesiser.
struct MixRequest {
  fs::path clean;
  fs::path noise;
  fs::path out;
  std::int64_t clips = 0;
  double seconds = 30;
  std::pair<double, double> snr = {0, 40};       // dB
  std::pair<double, double> level = {-35, -15};  // the mixture's RMS, in dB of full scale
  int rate = 16000;
  std::uint64_t seed = 0;
};

// Writes out/clean and out/noisy, which appear only when they are whole. Clip N depends on nothing but the
// sources, the options and N.
void mix(const MixRequest& request);

}  // namespace rebatch
