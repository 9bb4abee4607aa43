#pragma once

#include "tests/gpu/simulator/machine.h"
#include "tests/gpu/simulator/simulator.h"

// What the parts of the simulated driver use of each other.
namespace rebatch::simulator {

// State that is never destroyed, since CUDA is called from destructors and threads while a process ends.
template <typename State>
State& lasting() {
  static auto* state = new State;
  return *state;
}

// devices.cpp. A GPU is named by its place in `visible_gpus()`.
struct VisibleGpu : ListedGpu {
  int bus;  // its place among all of the machine's
};
const std::vector<VisibleGpu>& visible_gpus();
int current_gpu();
bool has_context(int gpu);
// Makes the current GPU's context if need be. Fails when there is no room for it, or after a sticky error.
cudaError_t enter_context();
// Keeps an error for cudaGetLastError, and returns it.
cudaError_t fail(cudaError_t error);
// Every call fails from now on, as after an illegal address in a kernel.
void break_context();
cudaError_t sticky_error();

// ledger.cpp
std::size_t free_bytes(int gpu);
bool take_bytes(int gpu, std::size_t size);
void return_bytes(int gpu, std::size_t size);

// memory.cpp
inline constexpr std::size_t kPage = 2 * kMebibyte;
bool is_on_device(const void* address);
bool is_pinned(const void* address);
char* reserve_addresses(std::size_t size, int gpu);
bool take_memory(int gpu, std::size_t size);
void return_memory(int gpu, std::size_t size);
void map_bytes(const void* address, std::size_t size);
void unmap_bytes(const void* address, std::size_t size);

// streams.cpp
// Does the task on the stream's thread, also where the stream is idle.
void in_background(Stream& stream, std::function<void()> task);
void wait_until_idle(Stream& stream);
void wait_until_idle(int gpu);

// figures.cpp
enum class Unit { kFma, kTf32, kSixteenBits };
double flops_a_second(Unit unit);
void count_launches(std::int64_t launches, double flops = 0, double seconds = 0, const char* note = nullptr);
void count_product(double flops, Unit unit);
void count_math(const char* kind, const char* type, Unit unit);
void count_collective();
void count_copy();
void count_upload(std::size_t size, bool pinned);
void count_wait();
void count_reserved(std::int64_t change);
void count_compiled(const char* kernel);
const char* name_of(Unit unit);
void end_step();

}  // namespace rebatch::simulator

// Replaces a library's function with one that ignores its arguments. All of them take 0 for success.
#define REBATCH_REPLACE(name, action)              \
  extern "C" int replaced_##name() __asm__(#name); \
  int replaced_##name() {                          \
    (action);                                      \
    return 0;                                      \
  }
#define REBATCH_DOES_NOTHING(name) REBATCH_REPLACE(name, void())
#define REBATCH_IS_ONE_KERNEL(name) REBATCH_REPLACE(name, rebatch::simulator::count_launches(1))
