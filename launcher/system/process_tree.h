// The processes below this one.
#pragma once

#include <sys/types.h>

#include <vector>

#include "common/size.h"

namespace rebatch {

// Orphans below this process become its children, so none can get away.
void adopt_orphans();

std::vector<pid_t> descendants();

// Kills and reaps them all. One that the kernel cannot end (stuck in a driver) is left after a while.
void end_descendants();

struct MemoryHeld {
  Bytes total = 0;
  Bytes largest = 0;  // of one process
};

// What they really hold: no page cache, and a shared page once.
MemoryHeld memory_held(const std::vector<pid_t>& processes);

}  // namespace rebatch
