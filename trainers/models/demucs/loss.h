// A distance between waveforms, and optionally the multi-resolution STFT loss. Signals are
// [examples, samples] in fp32.
#pragma once

#include "trainers/engine/model.h"
#include "trainers/models/demucs/options.h"

namespace rebatch::demucs {

// Spectral convergence is a ratio of two norms over the whole global batch. These are their squares at each
// resolution.
std::int64_t loss_statistics_size(const LossOptions& options);
at::Tensor loss_statistics(const at::Tensor& estimate, const at::Tensor& clean);

// These examples' part of the global batch's loss.
at::Tensor loss_part(const LossOptions& options, const at::Tensor& estimate, const at::Tensor& clean,
                     const Context& context);

}  // namespace rebatch::demucs
