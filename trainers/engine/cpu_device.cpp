#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>
#include <sys/mman.h>

#include "common/error.h"
#include "trainers/engine/collective/mpi.h"
#include "trainers/engine/device.h"
#include "trainers/engine/fault.h"
#include "trainers/engine/memory/arena.h"
#include "trainers/engine/memory/host_budget.h"

namespace rebatch {
namespace {

constexpr Bytes kNoBudget = std::numeric_limits<Bytes>::max();

// Gives the CPU what the caching allocator gives a GPU: an allocation beyond the budget throws, where the
// kernel would kill. Only a thread inside a pass is refused; loaders and OpenMP's threads could not recover.
class GuardedAllocator : public c10::Allocator {
 public:
  static inline Arena* arena = nullptr;
  static inline thread_local std::optional<Bytes> pass_budget;
  static inline thread_local bool refused = false;

  c10::DataPtr allocate(std::size_t size) override {
    constexpr std::size_t kSmall = 4 * kKiB;
    void* block = nullptr;
    if (!pass_budget || size < kSmall) {
      block = c10::alloc_cpu(size);
    } else if (block = arena->allocate(static_cast<Bytes>(size), *pass_budget); block == nullptr) {
      refused = true;
      throw std::bad_alloc();
    }
    return {block, block, &release, at::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }

 private:
  static void release(void* block) { arena->owns(block) ? arena->free(block) : c10::free_cpu(block); }
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(const DeviceRequest& request)
      : request_(request),
        memory_(HostMemory::read(request.host_memory)),
        rank_{request.placement.local_world} {
    // Tensors may be freed until the process ends, so these two are never destroyed.
    GuardedAllocator::arena =
        new Arena(keyed_number(read_file("/proc/meminfo").value(), "MemTotal:").value() * kKiB);
    c10::SetCPUAllocator(new GuardedAllocator, 1);
    // Each further malloc arena keeps its own free memory, which the budget would have to pay for.
    mallopt(M_ARENA_MAX, 2);
  }

  at::Device id() const override { return at::kCPU; }
  std::string name() const override { return "CPU"; }
  Cause oom_cause() const override { return Cause::kHostOom; }
  std::unique_ptr<Collective> connect(const ShareBytes& /*share*/) override {
    return mpi_collective(request_.placement);
  }

  at::Tensor allocate(std::int64_t count) override {
    require_room(count * static_cast<Bytes>(sizeof(float)));
    return resident_floats(count);
  }

  at::Tensor staging(std::int64_t count, bool owner) override {
    rank_.staging = count * static_cast<Bytes>(sizeof(float));
    require_room(0);
    if (!owner) return {};
    rank_.own_staging = rank_.staging;
    return resident_floats(count);
  }

  std::function<void()> prepare_copy(const at::Tensor& to, const at::Tensor& from) override {
    // copy_ would start a second team of OpenMP threads beside the step's.
    return [to, from] { std::memcpy(to.data_ptr(), from.data_ptr(), from.nbytes()); };
  }

  void measure() override {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_measurement_) return;
    next_measurement_ = now + std::chrono::milliseconds(250);
    memory_ = HostMemory::read(request_.host_memory);
    if (rank_.held_before_passes == 0) rank_.held_before_passes = memory_.held;
    budget_ = pass_budget(memory_, rank_, arena().extent());
    if (request_.guard && arena().extent() > budget_) arena().release();
  }

  Bytes budget() const override { return budget_; }
  Bytes limit() const override { return rank_share(memory_.limit, rank_); }
  Bytes held() const override { return memory_.held - rank_.own_staging; }

  std::string describe_limit() const override {
    return fmt::format("each of this node's {} ranks may use {} of its {} ({} is free now)",
                       request_.placement.local_world, format_size(std::max<Bytes>(limit(), 0)),
                       format_size(memory_.limit), format_size(std::min(memory_.available, memory_.limit)));
  }

  void begin_pass() override {
    arena().restart_peak();
    GuardedAllocator::refused = false;
    GuardedAllocator::pass_budget = request_.guard ? budget_ : kNoBudget;
  }

  Bytes end_pass() override {
    GuardedAllocator::pass_budget.reset();
    return arena().peak();
  }

  // oneDNN turns the allocator's exception into one of its own.
  bool is_out_of_memory(const std::exception& error) const override {
    return GuardedAllocator::refused || dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
           dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
           std::strstr(error.what(), "can't allocate memory") != nullptr;
  }

  void release() override {
    arena().release();
    malloc_trim(0);
    next_measurement_ = {};
  }

 private:
  static Arena& arena() { return *GuardedAllocator::arena; }

  void require_room(Bytes size) {
    memory_ = HostMemory::read(request_.host_memory);
    if (!request_.guard || held() + size <= limit()) return;
    throw Fault(
        Cause::kHostOom,
        fmt::format(
            "the program, weights and optimiser need at least {} per rank at any batch size, and {}. "
            "Raise resources.host_memory (--mem), lower resources.ranks_per_node, or use a smaller model",
            format_size(held() + size), describe_limit()),
        true);
  }

  // Every page is touched now, so that the budget sees it.
  static at::Tensor resident_floats(std::int64_t count) {
    const std::size_t size = count * sizeof(float);
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    madvise(start, size, MADV_HUGEPAGE);
    for (std::size_t page = 0; page < size; page += 4096) static_cast<volatile char*>(start)[page] = 0;
    return at::from_blob(
        start, {count}, [size](void* block) { munmap(block, size); }, at::kFloat);
  }

  DeviceRequest request_;
  HostMemory memory_;
  RankMemory rank_;
  Bytes budget_ = 0;
  std::chrono::steady_clock::time_point next_measurement_;
};

bool cpu_has_bf16() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

}  // namespace

Hardware cpu_hardware() {
  return {0, true, cpu_has_bf16(),
          [](const DeviceRequest& request) { return std::make_unique<CpuDevice>(request); }};
}

}  // namespace rebatch
