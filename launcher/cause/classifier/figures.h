#pragma once

#include <optional>
#include <string_view>

#include "launcher/cause/classifier/finding.h"

namespace rebatch {

// The size of the allocation that an out-of-memory message reports. MB and GB are 2^20 and 2^30.
std::optional<Bytes> requested_size(std::string_view line);

DeviceMemory device_memory(std::string_view line);

}  // namespace rebatch
