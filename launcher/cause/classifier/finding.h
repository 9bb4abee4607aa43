#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/cause.h"
#include "common/size.h"

namespace rebatch {

// What an out-of-memory message tells of the device.
struct DeviceMemory {
  std::optional<Bytes> capacity;
  std::optional<Bytes> free;
  std::optional<Bytes> used_by_process;
  std::optional<Bytes> used_by_others;
};

// Why a program died, as far as its output and exit status tell.
struct Finding {
  Cause cause = Cause::kProgramError;
  std::string line;                      // the decisive line, as valid UTF-8; empty if only the status spoke
  std::optional<Bytes> requested_bytes;  // the fatal allocation, for the two OOM causes
  bool doubtful = false;                 // for an OOM: shrink once, and stop if it repeats
  bool failed = true;                    // false if neither the log nor the status shows a failure
  std::int64_t line_number = 0;          // from 1; 0 without a line
  DeviceMemory memory;
  std::string advice;
};

}  // namespace rebatch
