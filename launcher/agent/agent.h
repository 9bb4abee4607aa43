#pragma once

#include <cstdint>
#include <string>

namespace rebatch::agent {

// Supervises one rank's workers until the coordinator closes the connection. No worker outlives it.
void serve(const std::string& host, const std::string& port, std::int64_t rank);

}  // namespace rebatch::agent
