#pragma once

#include <csignal>
#include <cstdint>
#include <string>

#include "common/files.h"

namespace rebatch::agent {

// Connects to the coordinator, or throws.
Fd dial(const std::string& host, const std::string& port);

// SIGCHLD, and those that an agent reports.
sigset_t watched_signals();

// Supervises one rank's workers until the coordinator closes the connection. No worker outlives it.
void serve(const std::string& host, const std::string& port, std::int64_t rank);

}  // namespace rebatch::agent
