// Device and pinned memory. Device addresses are reserved with no access, so that the host crashes if it
// reads one; their bytes lie at a fixed distance below.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <system_error>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

constexpr std::size_t kSpan = std::size_t{1} << 44;
constexpr std::uintptr_t kFirstDeviceAddress = 2 * kSpan;
constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void* map_or_throw(void* address, std::size_t size, int access, int flags, int file = -1) {
  void* start = mmap(address, size, access, flags, file, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::system_category(), "simulated GPU: mmap");
  return start;
}

struct Block {
  std::size_t size;
  int gpu;
};
using Blocks = std::map<const char*, Block>;

const Block* block_around(const Blocks& blocks, const void* address) {
  auto block = blocks.upper_bound(static_cast<const char*>(address));
  if (block == blocks.begin()) return nullptr;
  --block;
  return address < block->first + block->second.size ? &block->second : nullptr;
}

struct Addresses {
  std::mutex mutex;
  Blocks device, pinned;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  char* next = static_cast<char*>(map_or_throw(reinterpret_cast<void*>(kFirstDeviceAddress - kSpan),
                                               2 * kSpan, PROT_NONE, kUnbacked | MAP_FIXED_NOREPLACE)) +
               kSpan;
};

// New memory reads as NaN, so that a value that was never written shows. As a private view of one file, it
// takes none of the host's memory until it is written.
struct NanPages {
  static constexpr std::size_t kSize = 2 * kPage;
  const int file = memfd_create("simulated-nan", MFD_CLOEXEC);

  NanPages() {
    const std::string ones(kSize, '\xff');
    if (write(file, ones.data(), kSize) != kSize) {
      throw std::system_error(errno, std::system_category(), "simulated GPU: write");
    }
  }
};

std::size_t rounded_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

bool is_on_device(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - kFirstDeviceAddress < kSpan;
}

void* bytes_at(const void* address) {
  return const_cast<char*>(static_cast<const char*>(address)) - (is_on_device(address) ? kSpan : 0);
}

bool is_pinned(const void* address) {
  auto& addresses = lasting<Addresses>();
  const std::lock_guard lock(addresses.mutex);
  return block_around(addresses.pinned, address) != nullptr;
}

// Addresses are never used twice, and a gap follows each block.
char* reserve_addresses(std::size_t size, int gpu) {
  auto& addresses = lasting<Addresses>();
  const std::lock_guard lock(addresses.mutex);
  char* start = addresses.next;
  if (!is_on_device(start + size)) return nullptr;
  addresses.next += rounded_up(size, kPage) + kPage;
  addresses.device[start] = {size, gpu};
  return start;
}

bool take_memory(int gpu, std::size_t size) {
  if (hooks().allocating != nullptr) hooks().allocating();
  if (!take_bytes(gpu, size)) return false;
  count_reserved(size);
  return true;
}

void return_memory(int gpu, std::size_t size) {
  return_bytes(gpu, size);
  count_reserved(-size);
}

void map_bytes(const void* address, std::size_t size) {
  char* start = static_cast<char*>(bytes_at(address));
  if (!computes_values()) {
    map_or_throw(start, size, PROT_READ | PROT_WRITE, kUnbacked | MAP_FIXED);
    return;
  }
  for (std::size_t at = 0; at < size; at += NanPages::kSize) {
    map_or_throw(start + at, std::min(size - at, NanPages::kSize), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, lasting<NanPages>().file);
  }
}

void unmap_bytes(const void* address, std::size_t size) {
  forget_bytes(address, size);
  map_or_throw(bytes_at(address), size, PROT_NONE, kUnbacked | MAP_FIXED);
}

extern "C" {

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  if (const cudaError_t error = enter_context()) return error;
  *total = visible_gpus()[current_gpu()].mebibytes * kMebibyte;
  *free = free_bytes(current_gpu());
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, std::size_t wanted) {
  if (const cudaError_t error = enter_context()) return error;
  *start = nullptr;
  if (wanted == 0) return cudaSuccess;
  const std::size_t size = rounded_up(wanted, kPage);
  if (!take_memory(current_gpu(), size)) return fail(cudaErrorMemoryAllocation);
  *start = reserve_addresses(size, current_gpu());
  if (*start == nullptr) throw std::length_error("simulated GPU: out of addresses");
  map_bytes(*start, size);
  return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
  if (start == nullptr) return enter_context();
  auto& addresses = lasting<Addresses>();
  std::unique_lock lock(addresses.mutex);
  const auto entry = addresses.device.extract(static_cast<char*>(start));
  lock.unlock();
  if (!entry) return fail(cudaErrorInvalidValue);
  const auto [size, gpu] = entry.mapped();
  wait_until_idle(gpu);
  usleep(number_setting("FAKE_FREE_US"));
  unmap_bytes(start, size);
  return_memory(gpu, size);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* start, std::size_t size, unsigned) {
  if (const cudaError_t error = enter_context()) return error;
  auto& addresses = lasting<Addresses>();
  const std::lock_guard lock(addresses.mutex);
  addresses.pinned[static_cast<char*>(start)] = {size, current_gpu()};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* start) {
  auto& addresses = lasting<Addresses>();
  const std::lock_guard lock(addresses.mutex);
  return addresses.pinned.erase(static_cast<char*>(start)) > 0 ? cudaSuccess : fail(cudaErrorInvalidValue);
}

cudaError_t cudaHostAlloc(void** start, std::size_t size, unsigned flags) {
  if (const cudaError_t error = enter_context()) return error;
  constexpr std::size_t kHostPage = 4096;
  *start = std::aligned_alloc(kHostPage, rounded_up(size, kHostPage));
  return *start == nullptr ? fail(cudaErrorMemoryAllocation) : cudaHostRegister(*start, size, flags);
}

cudaError_t cudaFreeHost(void* start) {
  if (start == nullptr) return cudaSuccess;
  if (const cudaError_t error = cudaHostUnregister(start)) return error;
  wait_until_idle(current_gpu());
  std::free(start);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  auto& addresses = lasting<Addresses>();
  const std::lock_guard lock(addresses.mutex);
  *attributes = {.type = cudaMemoryTypeUnregistered, .device = current_gpu()};
  if (const Block* block = block_around(addresses.device, address)) {
    *attributes = {.type = cudaMemoryTypeDevice, .device = block->gpu};
  } else if (block_around(addresses.pinned, address) != nullptr) {
    attributes->type = cudaMemoryTypeHost;
  }
  return cudaSuccess;
}

}  // extern "C"
}  // namespace rebatch::simulator
