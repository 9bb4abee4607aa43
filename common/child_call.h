#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace rebatch {

// Runs `work` in a forked child that holds none of the caller's descriptors, and returns its answer.
// At the timeout the child is killed, but not awaited, and nothing is returned.
// Throws what `work` threw, as std::runtime_error, or if the child died.
std::optional<std::string> call_in_child(const std::function<std::string()>& work,
                                         std::chrono::milliseconds timeout);

}  // namespace rebatch
