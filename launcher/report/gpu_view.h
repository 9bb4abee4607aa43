#pragma once

#include "common/reservations.h"

namespace rebatch {

// One GPU's reservations beside its real use, as far as this user may see them.
struct GpuView {
  struct Job {
    JobId id = 0;
    std::uint32_t uid = 0;
    Bytes reserved = 0;
    std::optional<Bytes> used;
  };

  std::string uuid;
  std::optional<Gpu> device;  // none if the driver does not show it to this process
  std::vector<Job> jobs;
  Bytes reserved = 0;
  Bytes reserved_privately = 0;    // by jobs that PrivateData hides
  std::optional<Bytes> other_use;  // by anything but `jobs`
};

std::vector<GpuView> view_gpus(const StateFolder& state, const std::vector<Gpu>& gpus);

}  // namespace rebatch
