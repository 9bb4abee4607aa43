#pragma once

#include "launcher/torchrun/meeting_file.h"

namespace rebatch::torchrun {

// Starts this node's agents whenever the first node invites them. Returns the status with which it ends.
int follow(const Options& options, const MeetingFile& meeting_file);

}  // namespace rebatch::torchrun
