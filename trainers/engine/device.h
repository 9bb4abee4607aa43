#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <chrono>
#include <memory>

#include "common/cause.h"
#include "common/job/job.h"
#include "trainers/engine/collective/collective.h"
#include "trainers/engine/collective/placement.h"

namespace rebatch {

// The one seam between the engine's logic and the hardware: memory, copies and collectives.
// A pass is one micro-batch's way through the model.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device id() const = 0;
  virtual std::string name() const = 0;
  virtual Cause oom_cause() const = 0;
  virtual std::unique_ptr<Collective> connect(const ShareBytes& share) = 0;

  // Zeroed fp32 values that last for the whole run.
  virtual at::Tensor allocate(std::int64_t count) = 0;
  // Sets host memory aside for copies of the state. Every rank calls it; one per node is the `owner`.
  virtual at::Tensor staging(std::int64_t count, bool owner) = 0;
  // Call it when all that changes the state has been asked of the device.
  virtual void state_changed() {}
  // Returns a function for any thread. It copies `from` as state_changed() left it, provided that nothing
  // changes it meanwhile. The copy waits for no later work, which may be a reduction with a rank that is
  // gone.
  virtual std::function<void()> prepare_copy(const at::Tensor& to, const at::Tensor& from) = 0;

  // On any thread: bytes of host memory that the device reads and writes without making the host wait.
  virtual at::Tensor transfer_buffer(Bytes size) const { return at::empty({size}, at::kByte); }
  // Returns when the device has done all that was asked of it.
  virtual void wait() {}

  // Whether products of fp32 values may round their factors to TF32. At first they may not. Returns whether
  // they now do.
  virtual bool allow_tf32(bool /*allowed*/) { return false; }
  // These mark a training step for profilers.
  virtual void begin_step() {}
  virtual void end_step() {}

  // Works out the budget anew, from the limits and from what is free.
  virtual void measure() = 0;
  virtual Bytes budget() const = 0;  // for one pass
  virtual Bytes limit() const = 0;   // this rank's
  virtual Bytes held() const = 0;    // of the limit, at most
  // The limit and where it comes from, in words.
  virtual std::string describe_limit() const = 0;

  // Between these two, the calling thread's allocations fail beyond the budget.
  virtual void begin_pass() = 0;
  // Returns what the pass needed, or at least needed if it failed.
  virtual Bytes end_pass() = 0;
  virtual bool is_out_of_memory(const std::exception& error) const = 0;
  // Gives cached memory back. Drop the failed pass's tensors first.
  virtual void release() = 0;
};

struct DeviceRequest {
  Placement placement;
  bool guard;
  std::optional<Bytes> gpu_memory;
  std::optional<Bytes> host_memory;
  std::chrono::seconds patience;  // with other ranks
};

// What a job will run on. Finding it out allocates nothing on a GPU.
struct Hardware {
  int gpus;  // 0 means the CPU
  bool needs_mpi;
  bool prefers_bf16;
  std::function<std::unique_ptr<Device>(const DeviceRequest&)> open;
  // For GPUs: whether an error, even one from open(), says that the GPU is full or taken.
  std::function<bool(const std::exception&)> has_no_room;
};

// Throws UserError if GPUs were asked for or granted, and cannot be used.
Hardware find_hardware(DeviceChoice choice);

Hardware cpu_hardware();

// The entry point of the GPU module. It throws, with the reason, if no GPU can be used.
extern "C" void rebatch_cuda_hardware(Hardware& hardware);

}  // namespace rebatch
