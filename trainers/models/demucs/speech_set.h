#pragma once

#include <memory>

#include "trainers/engine/model.h"
#include "trainers/models/demucs/options.h"

namespace rebatch::demucs {

// The places in an Example. Each holds one signal.
enum Part { kNoisy, kClean };

// Segments of one length, augmented when drawn.
std::unique_ptr<Dataset> training_segments(const Options& options, Scan scan);
// Whole files; null if the job names none.
std::unique_ptr<Dataset> validation_files(const Options& options, Scan scan);

at::Tensor to_tensor(Samples signal);

}  // namespace rebatch::demucs
