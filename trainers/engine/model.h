// All that the engine asks of a model. A model knows nothing of ranks, memory or checkpoints.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/files.h"
#include "common/job/settings.h"
#include "trainers/data/sampler.h"

namespace rebatch {

using Example = std::vector<at::Tensor>;
using Batch = std::span<const Example>;

// The examples' tensors at `part`, which have one shape, along a new first dimension.
at::Tensor stack_part(Batch batch, std::size_t part);

// Background threads call these at the same time. Tensors come back on the CPU.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual std::int64_t size() const = 0;
  // An example as it is stored, for validation and samples.
  virtual Example read(std::int64_t index) const = 0;
  // A training example, augmented. It may depend on nothing but the draw.
  virtual Example draw(const Draw& draw) const { return read(draw.example()); }
  // The same, cut to a fraction of a second's work for a CPU. A new GPU's gradient is checked on these.
  virtual Example draw_small(const Draw& draw) const { return this->draw(draw); }
  // The example's files, for messages.
  virtual std::string describe(std::int64_t index) const { return "example " + std::to_string(index); }
  // Changes when examples are added, removed or reordered, and not when the folder is moved or copied.
  virtual std::string fingerprint() const { return std::to_string(size()); }
};

enum class Role {
  kTrained,
  // A running statistic. Each update of its optimiser makes it `keep` times itself, plus what Model::loss
  // added to its grad() over the global batch. So a pass that is redone counts once.
  kStatistic,
  // Only Model::finish_step changes it: an average of weights, say.
  kKept,
};

struct Parameter {
  std::string name;
  at::Tensor tensor;
  Role role = Role::kTrained;
  std::size_t optimiser = 0;  // unless kept: its place in Model::optimisers()
  double keep = 1;            // if a statistic
};

struct Adam {
  double learning_rate;
  double beta1;
  double beta2;
  double epsilon = 1e-8;
  double weight_decay = 0;                 // added to the gradient, after clipping
  std::optional<double> clip_norm;         // of this optimiser's whole gradient
  bool epsilon_before_correction = false;  // as in Chainer: added to the root of the uncorrected moment
  // Multiplies the learning rate. Steps count from 1.
  std::function<double(std::int64_t step)> schedule;
};

// The optimisers that one update moves, by their places.
using Update = std::vector<std::size_t>;

// What a micro-batch needs to know of the step that it is part of.
struct Context {
  std::int64_t examples = 1;    // in the global batch
  std::int64_t group = 1;       // the batch is whole groups of this many; the very last may be short
  std::span<const Draw> draws;  // one for each example; outside training, step 0 and the example's index
  std::int64_t step = 0;        // from 1; 0 outside training
  std::size_t update = 0;       // its place in Model::updates()
  at::Tensor statistics;        // Model::statistics summed over the global batch, on the device, if any
  bool recompute = false;       // memory is short: keep less for backward, for the same result
  // Where `statistics` is undefined: takes this batch's, and returns their sum over the global batch.
  std::function<at::Tensor(const at::Tensor&)> sum_statistics = [](const at::Tensor& own) { return own; };

  bool training() const { return step > 0; }
  // For some whole groups of the batch.
  Context part(std::size_t first, std::size_t count) const {
    Context some = *this;
    some.draws = draws.subspan(first, count);
    return some;
  }
};

// Batches arrive on the model's device. At bf16 precision the calls run under autocast, which casts a
// weight anew at each use: a loop casts its weights once, itself.
class Model {
 public:
  virtual ~Model() = default;

  // Contiguous fp32 leaves. The engine moves their data with set_data, so keep the handles and no views.
  // In training each grad() is the engine's own: add to it, and never replace it.
  virtual std::vector<Parameter> parameters() = 0;
  // Fills the parameters, on the CPU, for a run that starts from nothing.
  virtual void initialise(std::uint64_t seed) = 0;

  // `given` has the job's train.learning_rate, train.beta1 and train.beta2.
  virtual std::vector<Adam> optimisers(const Adam& given) const { return {given}; }
  // Those of one step, in order. Each sees the same examples, and the weights that the one before left. In
  // it, only its optimisers' parameters require a gradient.
  virtual std::vector<Update> updates() const { return {{0}}; }
  // After a step's last update, without gradients. It must not allocate.
  virtual void finish_step(std::int64_t /*step*/) {}

  // A loss that is no sum over examples asks for a first pass without gradients. That pass adds up this many
  // values over the global batch.
  virtual std::int64_t statistics_size() const { return 0; }
  virtual at::Tensor statistics(Batch /*batch*/, const Context& /*context*/) { return {}; }
  // Whether loss() calls Context::sum_statistics when it is given no statistics. A rank that takes its
  // examples in one pass is then spared the first.
  virtual bool sums_statistics_in_loss() const { return false; }

  // If examples differ in size: a number that grows in step with the memory of one pass over this batch,
  // which is still on the CPU. The engine then sorts and packs each step's groups by it. Any thread may
  // call it.
  virtual std::optional<double> extent(Batch /*batch*/) const { return std::nullopt; }

  // This micro-batch's part of the loss: values and gradients add up to those of the global batch. The
  // engine runs backward on it if it requires a gradient; terms may also go through backward() early.
  virtual at::Tensor loss(Batch batch, const Context& context) = 0;
  // The sum of the examples' own losses. Runs without gradients.
  virtual at::Tensor validation_loss(Batch batch, const Context& context) = 0;
  // What the model makes of each example of Recipe::sample_set. Runs without gradients.
  virtual std::vector<Example> sample(Batch /*batch*/, const Context& /*context*/) { return {}; }
};

// `check` looks at every file; the ranks that start after it trust the index that it left.
enum class Scan { kVerify, kTrustIndex };

class Recipe;

// A run's weights, on the device.
struct Trained {
  std::string kind;
  std::shared_ptr<const Recipe> recipe;
  std::shared_ptr<Model> model;
};

struct Inference {
  fs::path input;  // as it was typed
  fs::path output;
  at::Device device;
  bool bf16;                                             // the call runs under autocast
  std::map<std::string, std::string> options;            // those of ModelKind::infer_options that were given
  std::function<Trained(const fs::path& run)> open_run;  // another run's model, on the same device

  std::optional<std::string> text(const std::string& option) const;
  // Throws UserError unless the option is left out or is a number in the range.
  double number(const std::string& option, double fallback, double least, double most) const;
};

// One job's choice of model and data. Its constructor reads all of its settings and opens no file.
class Recipe {
 public:
  virtual ~Recipe() = default;
  // Leaves the parameters' memory untouched: most starts load them.
  virtual std::unique_ptr<Model> model() const = 0;
  virtual std::unique_ptr<Dataset> training_set(Scan scan) const = 0;
  // Null if the job has none.
  virtual std::unique_ptr<Dataset> validation_set(Scan /*scan*/) const { return nullptr; }

  // A few inputs whose results people want to hear or see as training goes on. Null if there are none.
  virtual std::unique_ptr<Dataset> sample_set(Scan /*scan*/) const { return nullptr; }
  // Writes WAV and PNG files into `folder`. All tensors are on the CPU.
  virtual void write_samples(Batch /*inputs*/, Batch /*results*/, const fs::path& /*folder*/) const {}

  // `model` came from model(), and has its weights on the device. Runs without gradients. If a GPU has no
  // room, it is called again for the CPU.
  virtual void infer(Model& model, const Inference& request) const;
};

// The reference's own values for the keys of [train].
struct TrainingDefaults {
  std::int64_t epochs = 1;
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  std::int64_t seed = 0;
  std::optional<std::int64_t> max_steps;
  bool full_batches = false;                 // an epoch's last batch is dropped if it is short
  std::optional<std::int64_t> sample_every;  // in steps; otherwise samples are made at each epoch's end
};

// A flag of `infer`, without its dashes. It takes a value.
struct InferOption {
  std::string name;
  std::string help;
};

struct ModelKind {
  std::string name;  // as in train.model
  TrainingDefaults defaults;
  // May read keys in the tables [data], [model], [augment] and [loss], and batch.group.
  std::function<std::unique_ptr<Recipe>(Settings&)> recipe;
  std::vector<InferOption> infer_options;
  // Whether the least validation loss marks the best weights. If not, `infer` takes the newest.
  bool keeps_best = true;
};

}  // namespace rebatch
