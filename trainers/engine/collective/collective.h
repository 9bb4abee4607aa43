#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace rebatch {

enum class Reduction { kSum, kMin };

// Buffers are in the device's memory. Calls return when the result is there, the same on every rank, and
// throw Fault when a peer is gone.
class Collective {
 public:
  virtual ~Collective() = default;
  virtual void sum(float* values, std::int64_t count) = 0;
  virtual void reduce(double* values, std::int64_t count, Reduction reduction) = 0;
  virtual void broadcast(float* values, std::int64_t count, int root) = 0;
  virtual std::string transport() const = 0;
};

// Every rank calls it with as many bytes, and all get those of rank 0.
using ShareBytes = std::function<void(std::vector<std::uint8_t>&)>;

}  // namespace rebatch
