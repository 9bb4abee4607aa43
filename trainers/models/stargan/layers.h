// What the four networks are made of.
#pragma once

#include "trainers/nn/convolution.h"
#include "trainers/nn/parameter_list.h"

namespace rebatch::stargan {

inline constexpr double kSlope = 0.2;

struct Layer {
  at::Tensor weight;
  at::Tensor bias;

  // In fp32.
  at::Tensor linear(const at::Tensor& input) const;
  // One that keeps the size. Empty if the layer is.
  Convolution convolution(at::ScalarType type) const;
};

// Declares one network's tensors under the reference's names.
class Scope {
 public:
  // A trained network.
  Scope(ParameterList& list, const std::string& name, std::size_t optimiser);
  // The running average of the one of that name, which it starts from.
  static Scope average_of(ParameterList& list, const std::string& name);

  Layer linear(const std::string& key, std::int64_t inputs, std::int64_t outputs) const;
  Layer convolution(const std::string& key, std::int64_t inputs, std::int64_t outputs,
                    std::int64_t side) const;
  // Empty if the widths are equal.
  Layer shortcut(const std::string& key, std::int64_t inputs, std::int64_t outputs) const;
  Layer norm(const std::string& key, std::int64_t channels) const;

 private:
  at::Tensor declare(const std::string& key, at::IntArrayRef shape, Initialiser initialiser) const;
  at::Tensor declare_weight(const std::string& key, at::IntArrayRef shape) const;

  ParameterList& list_;
  std::string name_;
  Use use_;
};

// The tensor that the average of this name follows.
at::Tensor source_of_average(const ParameterList& list, const std::string& average);

// Each of the reference's blocks ends in (main + shortcut) / sqrt(2). Here the division is left out, which
// saves two passes over the signal. So the signal is this many times too large after so many blocks, and what
// is added to it is scaled to match.
double growth_after(std::size_t blocks);

// Of [examples, domains] or [examples, domains, width], each example's own domain.
at::Tensor pick_domain(const at::Tensor& all, const at::Tensor& domains);

}  // namespace rebatch::stargan
