#pragma once

#include "spank_plugin/verdict.h"

namespace rebatch::plugin {

// Runs as the user in each task, just before its program: exports the limits, or ends the task.
// This is the one place on a node where a job can be failed without draining the node.
void start_task(spank_t spank, const Verdict& verdict);

}  // namespace rebatch::plugin
