#pragma once

#include "trainers/engine/collective/team.h"
#include "trainers/engine/memory/packer.h"
#include "trainers/engine/memory/sizer.h"
#include "trainers/engine/pass.h"
#include "trainers/engine/share.h"
#include "trainers/engine/state.h"

namespace rebatch {

// A failed pass that only a smaller micro-batch for all ranks can cure.
struct Miss {
  std::int64_t micro;
  Bytes need;
};

// Adds up one rank's part of one of the model's updates. A failure that the rank can cure alone, by packing
// tighter, recomputing or waiting, it cures here, and no other rank notices.
class Accumulator {
 public:
  struct Parts {
    Model& model;
    TrainingState& state;
    Team& team;
    Device& device;
    Passes& passes;
    Channel& channel;
    const Job& job;
    Recompute recompute;
    at::Tensor statistics;  // undefined if the model has none
  };
  struct Counts {
    std::int64_t passes = 0;
    std::int64_t recomputed = 0;
  };

  Accumulator(Parts parts, std::size_t update, Sizer sizer)
      : parts_(std::move(parts)), update_(update), sizer_(std::move(sizer)) {}

  // All ranks call it together. It leaves the gradient and the loss in the state.
  std::optional<Miss> accumulate(const Share& share, std::int64_t micro);
  const Counts& counts() const { return counts_; }

  // These propose the micro-batch. The first runs trial passes, so the update must start over.
  std::int64_t smaller_after(const Miss& miss, const Share& share, int failures);
  std::int64_t larger_than(std::int64_t micro) const;

  Sizer& sizer() { return sizer_; }
  void stepped();

 private:
  enum class Work { kStatistics, kGradient };

  struct Pass {
    Slice examples;
    std::optional<double> extent;
    bool recompute;

    double size() const { return extent.value_or(static_cast<double>(examples.count)); }
  };

  std::optional<Miss> sweep(Work work, const Share& share, std::int64_t micro);
  void sum_statistics();
  void start_over(Work work);
  Pass plan_pass(Work work, const Share& share, std::int64_t first, std::int64_t micro) const;
  PassResult run(Work work, const Share& share, const Pass& pass);
  void record(Work work, const Pass& pass, const PassResult& result);
  void after_one_group_failed(Work work, const Share& share, const Pass& pass, Bytes need);

  Parts parts_;
  std::size_t update_;
  Sizer sizer_;
  Packer packer_;
  Ceiling without_recomputing_;
  Counts counts_;
  bool statistics_due_ = false;  // this rank has yet to take part in their sum
  int last_tries_ = 0;
  bool told_of_recomputing_ = false;
};

}  // namespace rebatch
