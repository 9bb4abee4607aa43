#pragma once

#include <string>

#include "launcher/cause/classifier/finding.h"

namespace rebatch {

// What to do, for a finding whose rule has no advice of its own.
std::string general_advice(const Finding& finding);

}  // namespace rebatch
