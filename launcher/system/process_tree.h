// The processes below this one.
#pragma once

#include <sys/types.h>

#include <vector>

#include "common/files.h"
#include "common/size.h"

namespace rebatch {

// Orphans below this process become its children, so none can get away.
void adopt_orphans();

std::vector<pid_t> descendants();

// Kills and reaps them all. One that the kernel cannot end (stuck in a driver) is left after a while.
// Those of `spared_session` live on.
void end_descendants(pid_t spared_session = 0);

// Exempts the session of this child from every later end_descendants().
void spare_session(pid_t session);

// By the name that PyTorch gives its workers.
bool is_data_loader(pid_t process);
// Whether it lives, and has a handler for the signal.
bool handles_signal(pid_t process, int signal);
// The files that it has open for writing, other than for appending or as its standard output and error.
std::vector<fs::path> files_being_written(pid_t process);

struct MemoryHeld {
  Bytes total = 0;
  Bytes largest = 0;  // of one process
};

// What they really hold: no page cache, and a shared page once.
MemoryHeld memory_held(const std::vector<pid_t>& processes);
// The same, but of a page that they share with any others, only their part. The kernel walks the page tables.
MemoryHeld proportional_memory(const std::vector<pid_t>& processes);

}  // namespace rebatch
