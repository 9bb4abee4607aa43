#pragma once

#include <optional>
#include <string_view>

namespace rebatch {

// Why an attempt died.
enum class Cause {
  kDeviceOom,
  kHostOom,
  kShmFull,
  kPeerFailure,
  kHardware,
  kDiskFull,
  kPreempted,
  kProgramError,
  kKilled,
  kHang,
  kNodeLost,
  kStepRefused,
};

// The name that users see: "device-oom".
std::string_view cause_name(Cause cause);
std::optional<Cause> parse_cause(std::string_view name);

constexpr bool is_oom(Cause cause) { return cause == Cause::kDeviceOom || cause == Cause::kHostOom; }

}  // namespace rebatch
