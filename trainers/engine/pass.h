#pragma once

#include <functional>

#include "trainers/engine/channel.h"
#include "trainers/engine/device.h"
#include "trainers/engine/model.h"

namespace rebatch {

struct PassResult {
  bool fitted;
  Bytes need;  // a lower bound if it did not fit
};

// Puts micro-batches through the model, on the device and under the memory guard.
class Passes {
 public:
  // Tries at the smallest size before giving up: memory that another process took may come back.
  static constexpr int kLastTries = 3;

  Passes(Device& device, Channel& channel, bool bf16) : device_(device), channel_(channel), bf16_(bf16) {}

  // `forward` runs at the job's precision. `finish` gets its result, and may run backward.
  PassResult run(Batch batch, const std::function<at::Tensor(Batch)>& forward,
                 const std::function<void(const at::Tensor&)>& finish);

  const Device& device() const { return device_; }

  // Call it when the smallest pass has failed `failures` times. Waits a little, or throws Fault with advice.
  void wait_or_give_up(int failures, const std::string& what, Bytes need, const std::string& advice);

 private:
  Device& device_;
  Channel& channel_;
  bool bf16_;
  std::string last_error_;  // that was taken for a lack of memory
};

}  // namespace rebatch
