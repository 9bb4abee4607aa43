#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rebatch {

using Bytes = std::int64_t;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr Bytes kGiB = 1024 * kMiB;

// Reads a size as Slurm does: 20G, 20GB, 20GiB and 20g are 20 * 2^30, and a bare number is MiB.
// A fraction (1.5G) is allowed. Zero, and anything from 1024T up, is no size.
std::optional<Bytes> parse_size(std::string_view text);

// For people: "1.5 GiB".
std::string format_size(Bytes bytes);

}  // namespace rebatch
