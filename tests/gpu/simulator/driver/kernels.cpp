// Kernel launches. A kernel does nothing; its launch is counted, and its shape is checked.
#include <cuda.h>

#include <cstdio>
#include <map>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

// What stands between <<< and >>>. A kernel's arguments may launch kernels of their own, hence a stack.
struct LaunchShape {
  dim3 grid, block;
  std::size_t shared_memory = 0;
  cudaStream_t stream = nullptr;
};
thread_local std::array<LaunchShape, 8> pushed_shapes;
thread_local std::size_t pushed_count = 0;

using KernelNames = std::map<const void*, const char*>;

bool logs_kernels() {
  static const bool logs = number_setting("FAKE_KERNELS") != 0;
  return logs;
}

bool is_valid_shape(dim3 grid, dim3 block) {
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  return grid.x > 0 && grid.x <= 0x7fffffff && grid.y > 0 && grid.y <= 65535 && grid.z > 0 &&
         grid.z <= 65535 && threads > 0 && threads <= 1024 && block.z <= 64;
}

cudaError_t launch(const void* kernel, dim3 grid, dim3 block) {
  if (const cudaError_t error = enter_context()) return error;
  if (logs_kernels() && lasting<KernelNames>().contains(kernel)) {
    std::fprintf(stderr, "[kernel] %s\n", lasting<KernelNames>().at(kernel));
  }
  if (!is_valid_shape(grid, block)) return fail(cudaErrorInvalidConfiguration);
  static const char* sticky = std::getenv("FAKE_STICKY");
  if (sticky != nullptr && on_autograds_thread() && unlink(sticky) == 0) break_context();
  count_launches(1);
  return cudaSuccess;
}

}  // namespace

extern "C" {

// The calls that nvcc writes into a program.
void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) {
  if (logs_kernels()) lasting<KernelNames>()[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_memory, cudaStream_t stream) {
  pushed_shapes.at(pushed_count++) = {grid, block, shared_memory, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_memory,
                                       cudaStream_t* stream) {
  const LaunchShape& shape = pushed_shapes.at(--pushed_count);
  *grid = shape.grid;
  *block = shape.block;
  *shared_memory = shape.shared_memory;
  *stream = shape.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block) {
  return launch(kernel, grid, block);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* shape, const void* kernel, void**) {
  return launch(kernel, shape->gridDim, shape->blockDim);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, std::size_t,
                                                                   unsigned) {
  *blocks = 4;
  return cudaSuccess;
}

// Kernels that the real NVRTC has compiled.
CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = reinterpret_cast<CUmodule>(&lasting<KernelNames>());
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(module);
  count_compiled(name);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned, CUstream, void**,
                        void**) {
  const cudaError_t error = launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z});
  return error == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}

}  // extern "C"
}  // namespace rebatch::simulator
