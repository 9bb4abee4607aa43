#pragma once

#include "launcher/torchrun/options.h"

namespace rebatch::torchrun {

// The first node's call coordinates the run, and the others lend it agents. Returns torchrun's status: 0
// or 1.
int run_node(Options options);

}  // namespace rebatch::torchrun
