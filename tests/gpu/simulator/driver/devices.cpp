// Which GPUs a process sees, what they are, and its contexts and errors.
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <sstream>
#include <utility>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

constexpr std::size_t kContextSize = 520 * kMebibyte;

thread_local int chosen_gpu = 0;
thread_local cudaError_t last_error = cudaSuccess;
std::atomic<std::uint64_t> contexts;  // a bit for each GPU
std::atomic<bool> broken;

// As in CUDA, the list ends at the first entry that names no GPU.
std::vector<VisibleGpu> find_visible_gpus() {
  std::vector<VisibleGpu> cards;
  for (const ListedGpu& gpu : listed_gpus(text_setting("FAKE_DRIVER"))) {
    if (gpu.kind == "gpu") cards.push_back({gpu, static_cast<int>(cards.size())});
  }
  const char* wanted = std::getenv("CUDA_VISIBLE_DEVICES");
  if (wanted == nullptr) return cards;
  std::vector<VisibleGpu> visible;
  std::istringstream entries(wanted);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const auto named = std::find_if(cards.begin(), cards.end(), [&](const VisibleGpu& gpu) {
      return entry == gpu.uuid || entry == std::to_string(gpu.bus);
    });
    if (named == cards.end()) break;
    visible.push_back(*named);
  }
  return visible;
}

// Not before LibTorch has registered its CUDA operators, and never in a program without it.
void load_operators() {
  static std::atomic<bool> loaded;
  if (loaded || dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr || loaded.exchange(true))
    return;
  Dl_info driver{};
  dladdr(&contexts, &driver);
  const auto library = std::filesystem::path(driver.dli_fname).replace_filename("libsimulated_operators.so");
  if (dlopen(library.c_str(), RTLD_NOW) != nullptr) return;
  std::fprintf(stderr, "simulated GPU: %s\n", dlerror());
  std::abort();
}

bool is_gpu(int gpu) { return gpu >= 0 && gpu < std::ssize(visible_gpus()); }

cudaDeviceProp h100() {
  cudaDeviceProp gpu{.name = "Simulated H100"};
  gpu.major = 9;
  gpu.multiProcessorCount = 132;
  gpu.warpSize = 32;
  gpu.maxThreadsPerBlock = gpu.maxThreadsDim[0] = gpu.maxThreadsDim[1] = 1024;
  gpu.maxThreadsDim[2] = 64;
  gpu.maxGridSize[0] = 0x7fffffff;
  gpu.maxGridSize[1] = gpu.maxGridSize[2] = 65535;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxBlocksPerMultiProcessor = 32;
  gpu.sharedMemPerBlock = 49152;
  gpu.sharedMemPerBlockOptin = 232448;
  gpu.sharedMemPerMultiprocessor = 233472;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
  gpu.l2CacheSize = 50 << 20;
  return gpu;
}

}  // namespace

const std::vector<VisibleGpu>& visible_gpus() {
  static const auto* gpus = new std::vector(find_visible_gpus());
  return *gpus;
}

int current_gpu() { return chosen_gpu; }
bool has_context(int gpu) { return (contexts >> gpu & 1) != 0; }
cudaError_t fail(cudaError_t error) { return last_error = error; }
void break_context() { broken = true; }
cudaError_t sticky_error() { return broken ? fail(cudaErrorIllegalAddress) : cudaSuccess; }

cudaError_t enter_context() {
  if (broken) return sticky_error();
  if (has_context(chosen_gpu)) return cudaSuccess;
  if (!is_gpu(chosen_gpu)) return fail(cudaErrorNoDevice);
  static std::mutex making;
  const std::lock_guard lock(making);
  if (!has_context(chosen_gpu) && !take_bytes(chosen_gpu, kContextSize))
    return fail(cudaErrorMemoryAllocation);
  contexts |= std::uint64_t{1} << chosen_gpu;
  return cudaSuccess;
}

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = std::ssize(visible_gpus());
  if (*count == 0) return fail(cudaErrorNoDevice);
  load_operators();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = chosen_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (!is_gpu(gpu)) return fail(cudaErrorInvalidDevice);
  chosen_gpu = gpu;
  return enter_context();
}

cudaError_t cudaGetLastError() {
  return broken ? cudaErrorIllegalAddress : std::exchange(last_error, cudaSuccess);
}
cudaError_t cudaPeekAtLastError() { return broken ? cudaErrorIllegalAddress : last_error; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  if (!is_gpu(gpu)) return fail(cudaErrorInvalidDevice);
  *properties = h100();
  properties->totalGlobalMem = visible_gpus()[gpu].mebibytes * kMebibyte;
  properties->pciBusID = visible_gpus()[gpu].bus;
  visible_gpus()[gpu].uuid.copy(properties->uuid.bytes, sizeof properties->uuid.bytes);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int gpu) {
  if (!is_gpu(gpu)) return fail(cudaErrorInvalidDevice);
  std::snprintf(text, size, "0000:%02X:00.0", visible_gpus()[gpu].bus);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const cudaDeviceProp gpu = h100();
  const std::pair<cudaDeviceAttr, std::size_t> known[] = {
      {cudaDevAttrMultiProcessorCount, gpu.multiProcessorCount},
      {cudaDevAttrComputeCapabilityMajor, gpu.major},
      {cudaDevAttrMaxGridDimX, gpu.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, gpu.maxGridSize[1]},
      {cudaDevAttrMaxThreadsPerBlock, gpu.maxThreadsPerBlock},
      {cudaDevAttrWarpSize, gpu.warpSize},
      {cudaDevAttrMaxSharedMemoryPerBlock, gpu.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, gpu.sharedMemPerMultiprocessor},
      {cudaDevAttrMaxThreadsPerMultiProcessor, gpu.maxThreadsPerMultiProcessor}};
  *value = 0;
  for (const auto& [name, answer] : known) {
    if (name == attribute) *value = answer;
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace rebatch::simulator
