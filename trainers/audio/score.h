#pragma once

#include <cstdint>

#include "common/files.h"

namespace rebatch {

struct Score {
  double si_snr;  // the mean over the files, in dB
  std::int64_t files;
};

// Two files, or two folders whose files pair up by name. Each is compared in mono at the clean file's rate.
Score score(const fs::path& clean, const fs::path& estimate);

}  // namespace rebatch
