#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

// What the simulated driver, which knows nothing of LibTorch, offers to the library in operators/.
namespace rebatch::simulator {

// One thread's running totals.
struct Work {
  std::int64_t launches = 0, copies = 0, waits = 0;
  double flops = 0;
  double seconds = 0;          // that the products and uploads would take
  const char* note = nullptr;  // how the last product was done
  bool transposed = false;     // cuDNN would change the last convolution's layout, in and out
  bool gets_values = false;    // the operator under way will be computed on the CPU
};
Work& this_threads_work();
bool on_autograds_thread();

struct ModelledOperator {
  std::string name;
  std::int64_t calls = 0, launches = 0, waits = 0;
  double bytes = 0, flops = 0, seconds = 0;
};

struct ModelledStep {
  double seconds = 0, gpu_seconds = 0;
  std::vector<ModelledOperator> operators;  // the dearest first
};

struct Hooks {
  void (*allocating)() = nullptr;
  void (*waited)() = nullptr;
  ModelledStep (*end_step)() = nullptr;
};
Hooks& hooks();

// A device address cannot be read. Its bytes are here; any other address is returned as it is.
void* bytes_at(const void* address);
// In a run without values, a larger copy leaves zeros.
inline constexpr std::size_t kLargestRealCopy = 4096;
void copy_bytes(void* to, const void* from, std::size_t size);
// In a run without values, makes the range read as zeros again.
void forget_bytes(const void* address, std::size_t size);

struct Stream;
Stream& stream_of(cudaStream_t handle, int gpu);
bool is_idle(Stream& stream);
// Does the task at once if the stream is idle, and otherwise on the stream's thread when its turn comes.
void in_order(Stream& stream, std::function<void()> task);

}  // namespace rebatch::simulator
