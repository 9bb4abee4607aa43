// Copies and fills, in their stream's order. In a run without values only small ones are real: those carry a
// program's flags and counts, and it would lose its way without them.
#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

// The device's bytes that may not be zero, in a run without values.
struct WrittenRanges {
  std::mutex mutex;
  std::map<const char*, std::size_t> sizes;
};

bool is_real(std::size_t size) { return computes_values() || size <= kLargestRealCopy; }

// Returns whether the caller is to write the bytes.
bool prepare_write(void* to, std::size_t size) {
  if (computes_values()) return true;
  if (!is_on_device(to)) {
    if (!is_real(size)) std::memset(to, 0, size);
  } else if (is_real(size)) {
    auto& written = lasting<WrittenRanges>();
    const std::lock_guard lock(written.mutex);
    std::size_t& known = written.sizes[static_cast<char*>(to)];
    known = std::max(known, size);
  } else {
    forget_bytes(to, size);
  }
  return is_real(size);
}

bool fits(cudaMemcpyKind kind, const void* to, const void* from) {
  return kind == cudaMemcpyDefault ||
         (is_on_device(to) == (kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) &&
          is_on_device(from) == (kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice));
}

}  // namespace

void copy_bytes(void* to, const void* from, std::size_t size) {
  if (prepare_write(to, size)) std::memmove(bytes_at(to), bytes_at(from), size);
}

void forget_bytes(const void* address, std::size_t size) {
  auto& written = lasting<WrittenRanges>();
  const std::lock_guard lock(written.mutex);
  const char* start = static_cast<const char*>(address);
  const char* end = start + size;
  auto range = written.sizes.lower_bound(start - kLargestRealCopy);
  while (range != written.sizes.end() && range->first < end) {
    const char* first = std::max(range->first, start);
    const std::ptrdiff_t shared = std::min(range->first + range->second, end) - first;
    if (shared > 0) std::memset(bytes_at(first), 0, shared);
    range =
        shared == static_cast<std::ptrdiff_t>(range->second) ? written.sizes.erase(range) : std::next(range);
  }
}

extern "C" {

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  if (const cudaError_t error = enter_context()) return error;
  if (size == 0) return cudaSuccess;
  if (!fits(kind, to, from)) return fail(cudaErrorInvalidValue);
  Stream& stream = stream_of(handle, current_gpu());
  const bool from_pageable = !is_on_device(from) && !is_pinned(from);
  count_copy();
  if (!is_on_device(from)) count_upload(size, !from_pageable);

  // The caller may use pageable memory as soon as this returns.
  if (!is_on_device(to) && !is_pinned(to)) {
    wait_until_idle(stream);
    count_wait();
    copy_bytes(to, from, size);
  } else if (from_pageable && is_real(size) && !is_idle(stream)) {
    in_order(stream, [to, staged = std::string(static_cast<const char*>(from), size)] {
      copy_bytes(to, staged.data(), staged.size());
    });
  } else {
    in_order(stream, [=] { copy_bytes(to, from, size); });
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(to, from, size, kind, nullptr);
  return error != cudaSuccess ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, std::size_t size, cudaStream_t handle) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, handle);
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t size, cudaStream_t handle) {
  if (const cudaError_t error = enter_context()) return error;
  count_copy();
  in_order(stream_of(handle, current_gpu()), [=] {
    if (size > 0 && prepare_write(to, size)) std::memset(bytes_at(to), value, size);
  });
  return cudaSuccess;
}

cudaError_t cudaMemset(void* to, int value, std::size_t size) {
  return cudaMemsetAsync(to, value, size, nullptr);
}

}  // extern "C"
}  // namespace rebatch::simulator
