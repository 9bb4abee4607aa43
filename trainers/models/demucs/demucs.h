#pragma once

#include "trainers/engine/model.h"

namespace rebatch {

// The Demucs speech denoiser.
ModelKind demucs_kind();

}  // namespace rebatch
