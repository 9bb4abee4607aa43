// The calls of CUDA's driver interface that LibTorch makes for contexts and for expandable segments.
#include <cuda.h>
#include <dlfcn.h>

#include <map>
#include <mutex>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

// Its bytes exist only while it is mapped.
struct PhysicalMemory {
  std::size_t size;
  int gpu;
};

struct PhysicalMemories {
  std::mutex mutex;
  std::map<CUmemGenericAllocationHandle, PhysicalMemory> by_handle;
  CUmemGenericAllocationHandle last = 0;
};

void* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CUresult not_simulated() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  // LibTorch looks up all that it might ever call, and stops if one is missing.
  if (*function == nullptr) *function = reinterpret_cast<void*>(not_simulated);
  if (result != nullptr) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY   ? "out of memory"
          : error == CUDA_ERROR_NOT_SUPPORTED ? "operation not supported by the simulated GPU"
                                              : "error in the simulated GPU";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int gpu) {
  *device = gpu;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice gpu) {
  cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), gpu);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* active) {
  *flags = 0;
  *active = static_cast<int>(has_context(gpu));
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&lasting<PhysicalMemories>());  // anything but null
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(std::size_t* size, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  *size = kPage;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* start, std::size_t size, std::size_t, CUdeviceptr,
                             unsigned long long) {
  *start = reinterpret_cast<CUdeviceptr>(reserve_addresses(size, current_gpu()));
  return *start == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr, std::size_t) { return CUDA_SUCCESS; }

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t size, const CUmemAllocationProp* where,
                     unsigned long long) {
  if (size % kPage != 0) return CUDA_ERROR_INVALID_VALUE;
  if (enter_context() != cudaSuccess || !take_memory(where->location.id, size))
    return CUDA_ERROR_OUT_OF_MEMORY;
  auto& memories = lasting<PhysicalMemories>();
  const std::lock_guard lock(memories.mutex);
  *handle = ++memories.last;
  memories.by_handle[*handle] = {size, where->location.id};
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  auto& memories = lasting<PhysicalMemories>();
  const std::lock_guard lock(memories.mutex);
  const auto entry = memories.by_handle.extract(handle);
  if (!entry) return CUDA_ERROR_INVALID_VALUE;
  return_memory(entry.mapped().gpu, entry.mapped().size);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, std::size_t size, std::size_t, CUmemGenericAllocationHandle,
                  unsigned long long) {
  map_bytes(pointer_to(start), size);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, std::size_t size) {
  unmap_bytes(pointer_to(start), size);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr, std::size_t, const CUmemAccessDesc*, std::size_t) {
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace rebatch::simulator
