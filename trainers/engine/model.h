// All that the engine asks of a model. A model knows nothing of ranks, memory or checkpoints.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/files.h"
#include "common/job/settings.h"
#include "trainers/data/sampler.h"

namespace rebatch {

using Example = std::vector<at::Tensor>;
using Batch = std::span<const Example>;

// Background threads call these at the same time. Tensors come back on the CPU.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual std::int64_t size() const = 0;
  // An example as it is stored, for validation.
  virtual Example read(std::int64_t index) const = 0;
  // A training example, augmented. It may depend on nothing but the draw.
  virtual Example draw(const Draw& draw) const { return read(draw.example()); }
  // The example's files, for messages.
  virtual std::string describe(std::int64_t index) const = 0;
  // Changes when examples are added, removed or reordered, and not when the folder is moved or copied.
  virtual std::string fingerprint() const = 0;
};

struct Parameter {
  std::string name;
  at::Tensor tensor;
};

// What a micro-batch needs to know of the global batch that it is part of.
struct Totals {
  std::int64_t examples;
  at::Tensor statistics;  // Model::statistics summed over the global batch, on the device; may be undefined
};

// Batches arrive on the model's device. At bf16 precision the calls run under autocast.
class Model {
 public:
  virtual ~Model() = default;

  // Contiguous fp32 leaves. The engine moves their data with set_data, so keep the handles and no views.
  virtual std::vector<Parameter> parameters() = 0;
  // Fills the parameters, on the CPU, for a run that starts from nothing.
  virtual void initialise(std::uint64_t seed) = 0;

  // A loss that is no sum over examples asks for a first pass without gradients. That pass adds up this many
  // values over the global batch.
  virtual std::int64_t statistics_size() const { return 0; }
  virtual at::Tensor statistics(Batch /*batch*/) { return {}; }

  // This micro-batch's part of the loss: values and gradients add up to those of the global batch.
  virtual at::Tensor loss(Batch batch, const Totals& totals) = 0;
  // The sum of the examples' own losses. Runs without gradients.
  virtual at::Tensor validation_loss(Batch batch) = 0;
};

// `check` looks at every file; the ranks that start after it trust the index that it left.
enum class Scan { kVerify, kTrustIndex };

struct Inference {
  fs::path input;
  fs::path output;
  at::Device device;
  double dry;  // the share of the input that is mixed back into the output
};

// One job's choice of model and data. Its constructor reads all of its settings and opens no file.
class Recipe {
 public:
  virtual ~Recipe() = default;
  // Leaves the parameters' memory untouched: most starts load them.
  virtual std::unique_ptr<Model> model() const = 0;
  virtual std::unique_ptr<Dataset> training_set(Scan scan) const = 0;
  // Null if the job has none.
  virtual std::unique_ptr<Dataset> validation_set(Scan scan) const = 0;
  // `model` came from model(), and has its weights on the device.
  virtual void infer(Model& model, const Inference& request) const = 0;
};

// The reference's own values for the keys of [train].
struct TrainingDefaults {
  std::int64_t epochs;
  double learning_rate;
  double beta1;
  double beta2;
  std::int64_t seed;
};

struct ModelKind {
  std::string name;  // as in train.model
  TrainingDefaults defaults;
  // May read keys in the tables [data], [model], [augment] and [loss].
  std::function<std::unique_ptr<Recipe>(Settings&)> recipe;
};

}  // namespace rebatch
