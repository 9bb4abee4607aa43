#include "trainers/engine/pass.h"

#include <fmt/format.h>

#include <thread>

#include "trainers/engine/autocast.h"
#include "trainers/engine/error_text.h"
#include "trainers/engine/fault.h"
#include "trainers/engine/upload.h"

namespace rebatch {

PassResult Passes::run(Batch batch, const std::function<at::Tensor(Batch)>& forward,
                       const std::function<void(const at::Tensor&)>& finish) {
  const auto result_of_forward = [&] {
    const Autocast autocast(device_.id().type(), bf16_);
    return forward(upload(batch, device_.id()));
  };
  channel_.worked();
  device_.begin_pass();
  try {
    finish(result_of_forward());
    return {true, device_.end_pass()};
  } catch (const std::exception& error) {
    const Bytes need = device_.end_pass();
    // A Fault is from a collective, which cannot be tried again.
    if (dynamic_cast<const Fault*>(&error) != nullptr || !device_.is_out_of_memory(error)) throw;
    last_error_ = first_line(error);
    device_.release();
    // A GPU's peak leaves out the request that was refused and the gaps between blocks. Taken as it is, it
    // would say that this size fits.
    return {false, device_.id().is_cpu() ? need : std::max(need, device_.budget() + 1)};
  }
}

void Passes::wait_or_give_up(int failures, const std::string& what, Bytes need, const std::string& advice) {
  if (failures < kLastTries) {
    std::this_thread::sleep_for(std::chrono::seconds(failures - 1));
    return device_.measure();
  }
  const char* raise = device_.oom_cause() == Cause::kDeviceOom
                          ? "Raise resources.gpu_memory (--rebatch-gpu-mem) or use a larger GPU"
                          : "Raise resources.host_memory (--mem) or lower resources.ranks_per_node";
  // The CPU's guard knows what it refused. A GPU's libraries say it in their own words, and use some of them
  // for other failures too.
  const bool on_cpu = device_.id().is_cpu();
  throw Fault(device_.oom_cause(),
              fmt::format("even {} does not fit: {}{} is left beside the program, weights and "
                          "optimiser; {}. {}, or {}{}",
                          what, on_cpu ? fmt::format("it needs at least {}, and ", format_size(need)) : "",
                          format_size(device_.budget()), device_.describe_limit(), raise, advice,
                          on_cpu ? "" : ". The last error was: " + last_error_),
              true);
}

}  // namespace rebatch
