#pragma once

#include <cstdint>
#include <functional>

namespace rebatch {

// The cores that this process may run on.
int allowed_cores();

// Calls work(0) to work(count - 1) on up to `threads` threads. The first exception ends it and is rethrown.
void for_each_index(std::int64_t count, int threads, const std::function<void(std::int64_t)>& work);

}  // namespace rebatch
