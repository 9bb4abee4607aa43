#pragma once

#include "trainers/nn/parameter_list.h"

namespace rebatch {

struct BatchNormOptions {
  // The keys, each after the layer's prefix. With an empty `counter` there is none.
  struct Names {
    std::string weight = "weight";
    std::string bias = "bias";
    std::string mean = "running_mean";
    std::string variance = "running_var";
    std::string counter = "num_batches_tracked";
  };

  Names names;
  double epsilon = 1e-5;
  double decay = 0.9;         // each use keeps this much of the running statistics
  int uses = 1;               // in one update
  std::size_t optimiser = 0;  // the running statistics move with it too
  Initialiser weight = init::constant(1);
};

// Batch normalisation over each group of Context::group examples, so it is the same at any split. The running
// statistics follow the groups' mean.
class BatchNorm {
 public:
  BatchNorm() = default;
  // `prefix` has its own last dot or slash.
  BatchNorm(ParameterList& list, const std::string& prefix, std::int64_t channels,
            const BatchNormOptions& options = {});

  // [examples, channels, ...], one example for each of the context's draws, to the same type and memory
  // format. Outside training it takes the running statistics. `use` counts from 0, in the order of the
  // reference's calls. With `lengths`, one for each group, what lies past it in the last dimension is ignored
  // and comes back as 0.
  at::Tensor forward(const at::Tensor& input, const Context& context, int use = 0,
                     at::IntArrayRef lengths = {}) const;
  // The same for images, followed by a leaky ReLU, in less time and memory. `bias` is one that the caller has
  // not added to the images. In training the norm would take it out again, so only the running mean gets it.
  at::Tensor rectified(const at::Tensor& images, const Context& context, double slope, int use = 0,
                       const at::Tensor& bias = {}) const;

 private:
  void count_use(const Context& context) const;
  // `moments` is the mean and the unbiased variance, summed over groups of so many examples, which have so
  // many values for each channel.
  void record(const at::Tensor& moments, std::int64_t examples, std::int64_t values, const Context& context,
              int use) const;
  at::Tensor normalise(const at::Tensor& group, const Context& context, int use) const;

  BatchNormOptions options_;
  at::Tensor weight_;
  at::Tensor bias_;
  at::Tensor mean_;
  at::Tensor variance_;
  at::Tensor counter_;
};

}  // namespace rebatch
