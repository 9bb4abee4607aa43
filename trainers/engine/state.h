#pragma once

#include "trainers/engine/device.h"
#include "trainers/engine/optimiser.h"
#include "trainers/engine/storage/weights.h"

namespace rebatch {

// Places among the values that are reduced with a gradient. Each comes back as its sum over the ranks.
enum Rider { kLoss, kFailed, kCramped, kStop, kCheckpoint, kSnapshot, kPasses, kRecomputed };

// All that a checkpoint holds, and the gradient. The model's parameters become views of one flat tensor, so
// a copy is one call, a reduction and a move are one for each optimiser, and none allocates.
class TrainingState {
 public:
  static constexpr std::int64_t kRiders = 16;

  TrainingState(Model& model, Device& device, const Adam& given, bool keeps_staging);

  std::int64_t step() const { return step_; }
  void set_step(std::int64_t step) { step_ = step; }
  std::size_t updates() const { return updates_.size(); }
  std::int64_t optimisers() const { return std::ssize(optimisers_); }

  // Weights, then Adam's moments.
  const at::Tensor& values() const { return values_; }
  const at::Tensor& staging() const { return staging_; }

  bool moves(std::size_t update, const Parameter& parameter) const;
  // Zeroes the update's gradient and riders, and lets only its parameters require a gradient.
  void begin(std::size_t update);
  // What the ranks add up for it. The riders are part of that.
  std::vector<at::Tensor> gradients(std::size_t update) const;
  at::Tensor riders(std::size_t update) const;
  // On the device: one for each of its optimisers.
  at::Tensor gradient_norms(std::size_t update) const;
  // The last update also finishes and counts the step.
  void apply(std::size_t update, const std::vector<double>& norms);

  void initialise(std::uint64_t seed);
  void load_weights(const SafetensorsFile& file) { load_parameters(file, parameters_); }
  void load(const SafetensorsFile& file) { load_parameters(file, whole_state(values_)); }

  // The staged copy, named for a file.
  std::vector<StoredTensor> staged_weights() const;
  std::vector<StoredTensor> staged_state() const;

 private:
  at::Tensor view_of(std::size_t parameter, const at::Tensor& flat, std::int64_t shift = 0) const;
  std::vector<Parameter> weights_in(const at::Tensor& flat) const;
  std::vector<Parameter> whole_state(const at::Tensor& flat) const;
  void bind(const at::Tensor& flat);
  void move_statistics(std::size_t update);

  Model& model_;
  std::vector<Parameter> parameters_;
  std::vector<Update> updates_;
  FlatLayout layout_;
  std::vector<Optimiser> optimisers_;
  std::vector<at::Tensor> gradients_;  // for each optimiser: of its section, and then riders
  std::int64_t step_ = 0;
  at::Tensor values_;
  at::Tensor staging_;
  at::Tensor norms_;
};

}  // namespace rebatch
