#pragma once

#include "trainers/engine/channel.h"
#include "trainers/engine/device.h"

namespace rebatch {

// The ranks together. Every rank makes the same calls in the same order; with one rank they cost nothing.
class Team {
 public:
  Team(const Placement& placement, Device& device, Channel& channel);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  const Placement& placement() const { return placement_; }
  bool leads() const { return placement_.rank == 0; }
  std::string transport() const { return collective_ ? collective_->transport() : "one rank"; }

  // In place, on contiguous fp32 tensors of the device. The host does not wait for a sum, and may trust what
  // comes of it only after wait().
  void sum(const at::Tensor& values);
  void broadcast(const at::Tensor& values, int root);
  // Returns when the device has done all that was asked of it.
  void wait();

  double sum(double value) { return reduce(value, Reduction::kSum); }
  std::int64_t min(std::int64_t value);
  std::int64_t max(std::int64_t value) { return -min(-value); }

 private:
  double reduce(double value, Reduction reduction);

  Placement placement_;
  Device& device_;
  Channel& channel_;
  at::Tensor scalar_;  // allocated once: a rank that is out of memory must still take part
  std::unique_ptr<Collective> collective_;
};

}  // namespace rebatch
