#pragma once

#include "trainers/engine/device.h"
#include "trainers/engine/model.h"
#include "trainers/engine/storage/safetensors.h"
#include "trainers/engine/training_job.h"

namespace rebatch {

// Copies each parameter from the tensor named `prefix` + its name. Throws UserError if one does not fit.
void load_parameters(const SafetensorsFile& file, const std::vector<Parameter>& parameters,
                     const std::string& prefix = "");

// All that a checkpoint holds, and the gradient. The model's parameters become views of one flat tensor, so
// a copy, a reduction and an update are one call each, and none allocates.
class TrainingState {
 public:
  // The gradient's buffer ends in this many values that are reduced with it.
  static constexpr std::int64_t kRiders = 16;

  TrainingState(Model& model, Device& device, AdamSettings adam, bool keeps_staging);

  std::int64_t step() const { return step_; }
  void set_step(std::int64_t step) { step_ = step; }

  // Weights, then Adam's two moments.
  const at::Tensor& values() const { return values_; }
  const at::Tensor& staging() const { return staging_; }
  const at::Tensor& gradient_and_riders() const { return gradient_; }
  at::Tensor riders() const { return gradient_.slice(0, size_); }
  double gradient_norm() const;

  // Applies the gradient, and counts the step.
  void update();

  void initialise(std::uint64_t seed);
  void load_weights(const SafetensorsFile& file) { load_parameters(file, parameters_); }
  void load(const SafetensorsFile& file);

  // The staged copy, named for a file.
  std::vector<StoredTensor> staged_weights() const;
  std::vector<StoredTensor> staged_state() const;

 private:
  std::vector<Parameter> views(const at::Tensor& flat, std::int64_t part) const;
  void add_staged(std::vector<StoredTensor>& tensors, std::int64_t part, const std::string& prefix) const;
  void bind(const at::Tensor& flat);

  Model& model_;
  AdamSettings adam_;
  std::vector<Parameter> parameters_;
  std::vector<std::int64_t> offsets_;
  std::int64_t size_ = 0;  // of one part
  std::int64_t step_ = 0;
  at::Tensor values_;
  at::Tensor gradient_;
  at::Tensor staging_;
  at::Tensor step_count_;
};

}  // namespace rebatch
