#pragma once

#include "trainers/engine/model.h"

namespace rebatch {

// A model such as a user might write, which needs no data. model.quirk chooses what is odd about it.
ModelKind odd_kind();

}  // namespace rebatch
