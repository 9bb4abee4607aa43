#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include "common/environment.h"
#include "common/error.h"
#include "trainers/engine/collective/nccl.h"
#include "trainers/engine/device.h"
#include "trainers/engine/fault.h"
#include "trainers/engine/stream_mark.h"

namespace rebatch {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// Kernels and library handles that are loaded on first use, outside the allocator.
constexpr Bytes kLazyReserve = 384 * kMiB;
// What is in use on a GPU beyond this, when the context has just been made, belongs to other processes.
constexpr Bytes kLargestContext = 768 * kMiB;

// The first generation with bf16 and TF32.
constexpr int kAmpere = 8;

struct GpuMemory {
  Bytes free;
  Bytes total;
};

GpuMemory gpu_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return {static_cast<Bytes>(free), static_cast<Bytes>(total)};
}

cudaDeviceProp gpu_properties(int index) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  return properties;
}

bool says(const std::exception& error, const char* words) {
  return std::strstr(error.what(), words) != nullptr;
}

// Only the allocator has a type for it. CUDA's runtime and driver, cuBLAS, cuDNN 9 and cuDNN's search for a
// plan whose workspace fits each have their own words, and cuFFT has only a general one. Where NVML will
// not list a GPU's processes, as on MIG, the allocator fails an assertion while it words its error.
bool is_cuda_oom(const std::exception& error) {
  constexpr std::array kWords{"error: out of memory",
                              "_ALLOC_FAILED",
                              "DEVICE_ALLOCATION_FAILED",
                              "unable to find an engine",
                              "Unable to find a valid cuDNN algorithm",
                              "CUFFT_INTERNAL_ERROR",
                              "NVML_SUCCESS == r INTERNAL ASSERT FAILED"};
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         std::any_of(kWords.begin(), kWords.end(), [&](const char* words) { return says(error, words); });
}

// A GPU in exclusive mode refuses a second process.
bool is_full_or_taken(const std::exception& error) {
  return is_cuda_oom(error) || says(error, "busy or unavailable");
}

// NVRTC, which compiles some of LibTorch's kernels at their first use, opens a second library by name. In
// NVIDIA's wheels the loader would not find it. It lies beside CUDA's runtime, or in a wheel of its own
// before CUDA 13.
void preload_nvrtc_builtins() {
  Dl_info runtime{};
  if (dladdr(reinterpret_cast<void*>(&cudaGetErrorString), &runtime) == 0) return;
  const fs::path beside = fs::path(runtime.dli_fname).parent_path();
  for (const fs::path& folder : {beside, beside / "../../cuda_nvrtc/lib"}) {
    std::error_code missing;
    for (const fs::directory_entry& file : fs::directory_iterator(folder, missing)) {
      if (file.path().filename().string().starts_with("libnvrtc-builtins.so."))
        dlopen(file.path().c_str(), RTLD_LAZY);
    }
  }
}

class CudaDevice : public Device {
 public:
  CudaDevice(const DeviceRequest& request, int gpus)
      : request_(request), index_(static_cast<c10::DeviceIndex>(request.placement.local_rank % gpus)) {
    // NCCL takes ranks on one GPU only if they pose as different hosts. That is for tests, not for speed.
    sharing_ = (request.placement.local_world - index_ + gpus - 1) / gpus;
    if (request.placement.local_world > gpus) {
      setenv("NCCL_HOSTID", fmt::format("{}-{}", host_name(), request.placement.rank).c_str(), 1);
    }
    c10::cuda::set_device(index_);
    CudaDevice::allow_tf32(false);
    // A weight's gradient sums up to a million rows, whose partial sums cuBLAS could otherwise round to bf16.
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
    // The allocator's statistics exist only after a first tensor.
    at::zeros({1}, id());
    state_written_.emplace(index_);

    const GpuMemory memory = gpu_memory();
    outside_ = std::min(memory.total - memory.free - reserved(), kLargestContext) + kLazyReserve;
    gpu_limit_ = std::min({memory.total, request.gpu_memory.value_or(memory.total),
                           env_integer(kGpuLimitVariable).value_or(memory.total)});
    measure_now();
  }

  at::Device id() const override { return {at::kCUDA, index_}; }
  std::string name() const override { return gpu_properties(index_).name; }
  Cause oom_cause() const override { return Cause::kDeviceOom; }

  std::unique_ptr<Collective> connect(const ShareBytes& share) override {
    // With this NCCL allocates its buffers now, and not in some later collective when memory is short.
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    const Bytes free_before = gpu_memory().free;
    auto collective = nccl_collective(request_.placement, share, index_, request_.patience);
    outside_ += std::max<Bytes>(free_before - gpu_memory().free, 0) / sharing_;
    measure_now();
    return collective;
  }

  at::Tensor allocate(std::int64_t count) override { return at::zeros({count}, id()); }

  at::Tensor staging(std::int64_t count, bool owner) override {
    if (!owner) return {};
    // LibTorch's pinned allocator would round the size up to a power of two.
    void* start = nullptr;
    const auto size = static_cast<Bytes>(count * sizeof(float));
    const cudaError_t result = cudaHostAlloc(&start, size, cudaHostAllocPortable);
    // CUDA's words for this are those for a full GPU.
    if (result == cudaErrorMemoryAllocation) {
      throw Fault(Cause::kHostOom, fmt::format("{} of host memory cannot be pinned for a copy of the state",
                                               format_size(size)));
    }
    C10_CUDA_CHECK(result);
    return at::from_blob(
        start, {count}, [](void* block) { cudaFreeHost(block); }, at::kFloat);
  }

  void state_changed() override { state_written_->move_to_end(); }

  std::function<void()> prepare_copy(const at::Tensor& to, const at::Tensor& from) override {
    return [this, to, from] {
      const c10::cuda::CUDAGuard guard(index_);
      const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool(false, index_);
      state_written_->hold_back(stream);
      C10_CUDA_CHECK(
          cudaMemcpyAsync(to.data_ptr(), from.data_ptr(), from.nbytes(), cudaMemcpyDeviceToHost, stream));
      stream.synchronize();
    };
  }

  at::Tensor transfer_buffer(Bytes size) const override {
    // A loader's thread would otherwise make a context on GPU 0.
    const c10::cuda::CUDAGuard guard(index_);
    return at::empty({size}, at::TensorOptions(at::kByte).pinned_memory(true));
  }

  void wait() override { c10::cuda::getCurrentCUDAStream(index_).synchronize(); }

  // With TF32 off LibTorch also keeps cuDNN's bf16 recurrences off the tensor cores.
  bool allow_tf32(bool allowed) override {
    at::globalContext().setAllowTF32CuDNN(allowed);
    at::globalContext().setAllowTF32CuBLAS(allowed);
    return allowed && gpu_properties(index_).major >= kAmpere;
  }

  void begin_step() override { nvtxRangePushA("step"); }
  void end_step() override { nvtxRangePop(); }

  void measure() override {
    if (std::chrono::steady_clock::now() >= next_measurement_) measure_now();
  }

  Bytes budget() const override { return budget_; }
  Bytes limit() const override { return gpu_limit_ / sharing_; }
  Bytes held() const override { return reserved() + outside_; }

  std::string describe_limit() const override {
    return fmt::format("a rank may use {} of GPU {}, {} of it for CUDA and NCCL ({} is free now)",
                       format_size(limit()), int{index_}, format_size(outside_),
                       format_size(gpu_memory().free));
  }

  void begin_pass() override {
    allocator::resetPeakStats(index_);
    before_pass_ = allocator::getDeviceStats(index_).allocated_bytes[0].current;
  }

  Bytes end_pass() override {
    return allocator::getDeviceStats(index_).allocated_bytes[0].peak - before_pass_;
  }

  bool is_out_of_memory(const std::exception& error) const override { return is_cuda_oom(error); }

  void release() override {
    std::ignore = cudaGetLastError();
    allocator::emptyCache();
    measure_now();
  }

 private:
  Bytes reserved() const { return allocator::getDeviceStats(index_).reserved_bytes[0].current; }

  void measure_now() {
    next_measurement_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    const GpuMemory memory = gpu_memory();
    const Bytes cap = std::max<Bytes>(limit() - outside_, 0);
    // The fraction is of the total that the driver reports, which is the limit itself where it enforces one.
    if (request_.guard)
      allocator::setMemoryFraction(static_cast<double>(cap) / static_cast<double>(memory.total), index_);
    const Bytes room = std::min(cap, reserved() + memory.free / sharing_ - kLazyReserve);
    // The allocator's blocks never fill its segments.
    budget_ =
        std::max<Bytes>(room - room / 16 - allocator::getDeviceStats(index_).allocated_bytes[0].current, 0);
  }

  DeviceRequest request_;
  c10::DeviceIndex index_;
  int sharing_ = 1;  // ranks on this GPU
  Bytes gpu_limit_ = 0;
  Bytes outside_ = 0;  // the context and NCCL
  Bytes budget_ = 0;
  Bytes before_pass_ = 0;
  std::chrono::steady_clock::time_point next_measurement_;
  std::optional<StreamMark> state_written_;
};

}  // namespace

void rebatch_cuda_hardware(Hardware& hardware) {
  if (!at::Context::hasCUDART()) throw UserError("LibTorch's CUDA backend does not load");
  int gpus = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&gpus); error != cudaSuccess) {
    throw UserError("{}", cudaGetErrorString(error));
  }
  if (gpus == 0) throw UserError("CUDA sees no device");
  preload_nvrtc_builtins();
  hardware = {gpus, false, gpu_properties(0).major >= kAmpere,
              [gpus](const DeviceRequest& request) { return std::make_unique<CudaDevice>(request, gpus); },
              is_full_or_taken};
}

}  // namespace rebatch
