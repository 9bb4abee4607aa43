#pragma once

#include <cstdint>

// The few records and codes of NVML's binary interface that rebatch uses, so that it builds without nvml.h.
namespace rebatch::nvml {

using Handle = void*;

enum Status : int {
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNoPermission = 4,
  kNotFound = 6,
  kInsufficientSize = 7,
  kDriverNotLoaded = 9,
};

inline constexpr std::uint64_t kAllOnes = ~std::uint64_t{0};  // an unknown amount, or no limit

struct Memory {  // nvmlMemory_v2_t
  std::uint32_t version = sizeof(Memory) | 2U << 24U;
  std::uint64_t total = 0, reserved = 0, free = 0, used = 0;
};

struct Process {  // nvmlProcessInfo_v2_t
  std::uint32_t pid = 0;
  std::uint64_t bytes = 0;
  std::uint32_t gpu_instance = 0, compute_instance = 0;
};

struct Limits {  // nvmlSetMemoryLimits_v1_t
  const char* cgroup;
  std::uint64_t soft, hard;
};

}  // namespace rebatch::nvml
