#include "trainers/nn/rounding.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/graph_task.h>

#include "trainers/kernels/gradient.h"

namespace rebatch {
namespace {

using torch::autograd::variable_list;

variable_list in_one_new_buffer(const variable_list& tensors, at::ScalarType type) {
  variable_list parts;
  parts.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) parts.push_back(tensor.flatten());
  const at::Tensor buffer = at::cat(parts).to(type);
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < parts.size(); offset += tensors[i++].numel()) {
    parts[i] = buffer.as_strided(tensors[i].sizes(), c10::contiguous_strides(tensors[i].sizes()), offset);
  }
  return parts;
}

// Adds the gradients of the copies straight to the parameters' grad().
class RoundingBackward final : public torch::autograd::Node {
 public:
  RoundingBackward(const variable_list& parameters, double factor)
      : Node(torch::autograd::collect_next_edges(parameters)), parameters_(parameters), factor_(factor) {}

 private:
  variable_list apply(variable_list&& gradients) override {
    // A caller who names the gradients that it wants, or differentiates them again, gets autograd's own way.
    if (!torch::autograd::get_current_graph_task_exec_info()->empty() || at::GradMode::is_enabled()) {
      for (at::Tensor& gradient : gradients) {
        if (gradient.defined() && factor_ != 1) gradient = gradient * factor_;
      }
      return std::move(gradients);
    }
    variable_list sums;
    variable_list terms;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined() || !should_compute_output(i)) continue;
      sums.push_back(kernels::gradient_of(parameters_[i]));
      terms.push_back(gradients[i]);
    }
    if (sums.size() == 1) sums[0].add_(terms[0], factor_);
    if (sums.size() > 1) at::_foreach_add_(sums, in_one_new_buffer(terms, at::kFloat), factor_);
    return variable_list(gradients.size());
  }

  variable_list parameters_;
  double factor_;
};

template <typename Copy>
variable_list copies_of(const variable_list& parameters, double factor, const Copy& copy) {
  variable_list copies;
  {
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    copies = copy();
  }
  if (torch::autograd::compute_requires_grad(parameters)) {
    const std::shared_ptr<RoundingBackward> node(new RoundingBackward(parameters, factor),
                                                 torch::autograd::deleteNode);
    for (const at::Tensor& each : copies) torch::autograd::set_history(each, node);
  }
  return copies;
}

}  // namespace

at::Tensor rounded(const at::Tensor& weight, at::ScalarType type, at::MemoryFormat format, double factor) {
  if (factor == 1 && weight.scalar_type() == type && weight.is_contiguous(format)) return weight;
  if (!weight.is_leaf()) {
    return (factor == 1 ? weight : weight * factor).to(type, /*non_blocking=*/false, /*copy=*/true, format);
  }
  const auto copy = [&] {
    at::Tensor result = at::empty(weight.sizes(), weight.options().dtype(type), format);
    return variable_list{factor == 1 ? result.copy_(weight)
                                     : at::mul_out(result, weight, at::scalar_tensor(factor))};
  };
  return copies_of({weight}, factor, copy).front();
}

std::vector<at::Tensor> rounded_together(const std::vector<at::Tensor>& parameters, at::ScalarType type) {
  TORCH_CHECK(std::ranges::all_of(parameters, &at::Tensor::is_leaf), "rounded_together takes parameters");
  return copies_of(parameters, 1, [&] { return in_one_new_buffer(parameters, type); });
}

}  // namespace rebatch
