#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace rebatch {

enum class Reduction { kSum, kMin };

// Buffers are in the device's memory, and results are the same on every rank. A call takes its place in the
// order of the device's work, and may return before its turn. Calls throw Fault when a peer is gone.
class Collective {
 public:
  virtual ~Collective() = default;
  virtual void sum(float* values, std::int64_t count) = 0;
  virtual void reduce(double* values, std::int64_t count, Reduction reduction) = 0;
  virtual void broadcast(float* values, std::int64_t count, int root) = 0;
  // Returns when the device has done all that was asked of it. Only then are the results known to be sound.
  virtual void wait() {}
  // For any thread: whether the device has yet to finish a call that has returned.
  virtual bool is_under_way() const { return false; }
  virtual std::string transport() const = 0;
};

// Every rank calls it with as many bytes, and all get those of rank 0.
using ShareBytes = std::function<void(std::vector<std::uint8_t>&)>;

}  // namespace rebatch
