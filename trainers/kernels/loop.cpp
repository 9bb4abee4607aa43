#include "trainers/kernels/loop.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "trainers/kernels/gradient.h"
#include "trainers/kernels/lstm.h"
#include "trainers/kernels/matrix.h"
#include "trainers/kernels/support.h"

namespace rebatch::kernels {

using torch::autograd::variable_list;

namespace {

// Of two matrices of one type. Only CUDA can hand over its fp32 sums as they are.
at::Tensor product_in_fp32(const at::Tensor& left, const at::Tensor& right) {
  if (left.is_cuda() && left.scalar_type() != at::kFloat) return at::mm(left, right, at::kFloat);
  return left.mm(right).to(at::kFloat);
}

at::Tensor as_matrix(const at::Tensor& rows) { return rows.dim() == 2 ? rows : rows.flatten(0, -2); }

}  // namespace

// Every use has an edge to this node, so autograd runs it after the last of them.
class LoopLinear::Weight final : public torch::autograd::Node {
 public:
  explicit Weight(const at::Tensor& weight)
      : Node(torch::autograd::collect_next_edges(weight)), weight_(weight), type_(working_type(weight)) {
    add_input_metadata(weight);
    if (serves(weight)) {
      forwards_ = PackedMatrix(weight.detach().t(), type_);
    } else {
      rounded_ = weight.detach().to(type_);
      transposed_ = rounded_.t();
    }
  }

  // An input or a gradient as the products take it. The CPU's kernels round as they read.
  at::Tensor operand(const at::Tensor& rows) const {
    if (!rounded_.defined() || rows.scalar_type() == type_) return rows.contiguous();
    return rows.to(type_, /*non_blocking=*/false, /*copy=*/false, at::MemoryFormat::Contiguous);
  }

  at::Tensor forwards(const at::Tensor& input, const at::Tensor& start) const {
    at::DimVector shape(input.sizes());
    shape.back() = weight_.size(0);
    if (rounded_.defined()) {
      const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
      if (type_ == at::kFloat && start.defined() && start.dim() == 1)
        return at::linear(input, rounded_, start);
      at::Tensor result = product_in_fp32(as_matrix(input), transposed_);
      if (input.dim() != 2) result = result.view(shape);
      return start.defined() ? result.add_(start) : result;
    }
    at::Tensor result = at::empty(shape, at::kFloat);
    start.defined() ? forwards_.add_times(input, result.copy_(start)) : forwards_.times(input, result);
    return result;
  }

  at::Tensor backwards(const at::Tensor& gradient) {
    if (rounded_.defined()) return product_in_fp32(gradient, rounded_);
    if (!backwards_) backwards_.emplace(weight_.detach(), type_);
    return backwards_->times(gradient);
  }

  void collect(const at::Tensor& input, const at::Tensor& gradient) {
    // From here on, more would cost memory and gain no speed. A GPU's sum takes four kernels at any size.
    constexpr std::int64_t kEnoughRows = 512;
    constexpr std::int64_t kEnoughValuesOnGpu = 1 << 22;
    inputs_.push_back(input);
    gradients_.push_back(gradient);
    rows_ += input.size(0);
    const bool enough = input.is_cpu() ? rows_ >= kEnoughRows
                                       : rows_ * (input.size(1) + gradient.size(1)) >= kEnoughValuesOnGpu;
    if (enough) add_collected();
  }

 private:
  variable_list apply(variable_list&& /*nothing*/) override {
    if (rows_ > 0) add_collected();
    const at::Tensor total = std::exchange(total_, at::Tensor());
    return {weight_.is_leaf() ? at::Tensor() : total};
  }

  void add_collected() {
    const auto join = [](variable_list parts) { return parts.size() == 1 ? parts[0] : at::cat(parts); };
    const at::Tensor inputs = join(std::exchange(inputs_, {}));
    const at::Tensor gradients = join(std::exchange(gradients_, {}));
    rows_ = 0;
    if (!total_.defined()) {
      total_ = weight_.is_leaf() ? gradient_of(weight_) : at::zeros(weight_.sizes(), weight_.options());
    }
    if (rounded_.defined()) {
      total_.add_(product_in_fp32(gradients.t(), inputs));
    } else {
      add_outer(total_, gradients, inputs, type_);
    }
  }

  at::Tensor weight_;
  at::ScalarType type_;
  // For ATen's products.
  at::Tensor rounded_;
  at::Tensor transposed_;
  // For the CPU's kernels.
  PackedMatrix forwards_;
  std::optional<PackedMatrix> backwards_;

  variable_list inputs_;
  variable_list gradients_;
  std::int64_t rows_ = 0;
  at::Tensor total_;
};

class LoopLinear::Use final : public torch::autograd::Node {
 public:
  Use(const std::shared_ptr<Weight>& weight, const at::Tensor& input, const at::Tensor& start,
      const at::Tensor& operand)
      : Node(torch::autograd::collect_next_edges(input, start)),
        weight_(*weight),
        input_(operand.tensor_data()) {
    add_next_edge({weight, 0});
  }

  void release_variables() override { input_.reset(); }

 private:
  variable_list apply(variable_list&& gradients) override {
    if (!gradients[0].defined()) return variable_list(3);
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    const at::Tensor rows = as_matrix(weight_.operand(gradients[0]));
    if (weight_.should_compute_output(0)) weight_.collect(as_matrix(input_), rows);
    return {should_compute_output(0) ? weight_.backwards(rows).view(input_.sizes()) : at::Tensor(),
            gradients[0],
            {}};
  }

  Weight& weight_;  // which the edge keeps alive
  at::Tensor input_;
};

LoopLinear::LoopLinear(const at::Tensor& weight) : weight_(std::make_shared<Weight>(weight)) {}

at::Tensor LoopLinear::operator()(const at::Tensor& input, const at::Tensor& start) const {
  at::Tensor operand;
  at::Tensor result;
  {
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    operand = weight_->operand(input);
    result = weight_->forwards(operand, start);
  }
  if (at::GradMode::is_enabled()) {
    torch::autograd::set_history(
        result, std::shared_ptr<Use>(new Use(weight_, input, start, operand), torch::autograd::deleteNode));
  }
  return result;
}

namespace {

// One kernel each way. Autograd's own formula for CUDA's fused cell would keep both sums as well.
class LstmStep final : public torch::autograd::Node {
 public:
  variable_list forward(const at::Tensor& input_sums, const at::Tensor& state_sums,
                        const at::Tensor& before) {
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    before_ = before.contiguous().tensor_data();
    at::Tensor hidden;
    at::Tensor cell;
    if (before.is_cuda()) {
      std::tie(hidden, cell, gates_) = at::_thnn_fused_lstm_cell(input_sums, state_sums, before_);
    } else {
      const at::Tensor sums = (input_sums + state_sums).contiguous();
      gates_ = at::empty_like(sums);
      cell = at::empty_like(before_);
      hidden = at::empty_like(before_);
      lstm_cell(sums, before_, gates_, cell, hidden);
    }
    cell_ = cell.tensor_data();
    return {hidden, cell};
  }

  void release_variables() override { before_ = gates_ = cell_ = at::Tensor(); }

 private:
  variable_list apply(variable_list&& gradients) override {
    TORCH_CHECK(gates_.defined(),
                "backward went through lstm_step() twice; the first one must keep the graph");
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    for (at::Tensor& gradient : gradients) {
      gradient = gradient.defined() ? gradient.contiguous() : at::zeros_like(cell_);
    }
    if (cell_.is_cuda()) {
      const auto [of_sums, of_cell, of_bias] = at::_thnn_fused_lstm_cell_backward_impl(
          gradients[0], gradients[1], before_, cell_, gates_, /*has_bias=*/false);
      return {of_sums, of_sums, of_cell};
    }
    const at::Tensor of_sums = at::empty_like(gates_);
    const at::Tensor of_cell = gradients[1].clone();
    lstm_cell_backward(gradients[0], of_cell, before_, gates_, cell_, of_sums);
    return {of_sums, of_sums, of_cell};
  }

  at::Tensor before_;
  at::Tensor gates_;
  at::Tensor cell_;
};

}  // namespace

std::pair<at::Tensor, at::Tensor> lstm_step(const at::Tensor& input_sums, const at::Tensor& state_sums,
                                            const at::Tensor& cell) {
  const std::shared_ptr<LstmStep> step(new LstmStep, torch::autograd::deleteNode);
  const variable_list results = step->forward(input_sums, state_sums, cell);
  if (torch::autograd::compute_requires_grad(input_sums, state_sums, cell)) {
    step->set_next_edges(torch::autograd::collect_next_edges(input_sums, state_sums, cell));
    for (const at::Tensor& result : results) torch::autograd::set_history(result, step);
  }
  return {results[0], results[1]};
}

}  // namespace rebatch::kernels
