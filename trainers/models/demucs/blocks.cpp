// The blocks in ATen's operations, as a GPU runs them. Their backward is written out so that they keep three
// tensors of each level where autograd would keep nine. A gate's small product makes the others again.
#include "trainers/models/demucs/blocks.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "trainers/kernels/gradient.h"
#include "trainers/kernels/support.h"

namespace rebatch::demucs {
namespace {

using kernels::gradient_of;

// A channels-last image of one row, which tensor cores take without a copy.
at::Tensor as_image(const at::Tensor& signal) { return signal.unsqueeze(1).permute({0, 3, 1, 2}); }
at::Tensor as_signal(const at::Tensor& image) { return image.permute({0, 2, 3, 1}).squeeze(1); }

class Strided {
 public:
  Strided(const Block& block, at::ScalarType inner, bool transposed)
      : layer_(block.strided),
        stride_(block.stride),
        transposed_(transposed),
        type_(block.strided_type(inner)),
        filter_(layer_.weight.unsqueeze(2).to(type_, false, false, at::MemoryFormat::ChannelsLast)),
        bias_(layer_.bias.to(type_)) {}

  at::Tensor forward(const at::Tensor& input) const {
    return as_signal(
        at::convolution(as_image(input.to(type_)), filter_, bias_, {1, stride_}, 0, 1, transposed_, 0, 1));
  }

  // Returns the input's gradient if that is `wanted`.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input, bool wanted) const {
    const auto [of_input, of_filter, of_bias] = at::convolution_backward(
        as_image(gradient.to(type_)), as_image(input.to(type_)), filter_, bias_.sizes(), {1, stride_}, {0, 0},
        {1, 1}, transposed_, {0, 0}, 1, {wanted, true, true});
    gradient_of(layer_.weight).add_(of_filter.squeeze(2));
    gradient_of(layer_.bias).add_(of_bias);
    return wanted ? as_signal(of_input).to(input.scalar_type()) : at::Tensor();
  }

 private:
  Layer layer_;
  std::int64_t stride_;
  bool transposed_;
  at::ScalarType type_;
  at::Tensor filter_;
  at::Tensor bias_;
};

class Gate {
 public:
  Gate(const Block& block, at::ScalarType type)
      : layer_(block.gate),
        glu_(block.glu),
        weight_(layer_.weight.squeeze(2).to(type)),
        bias_(layer_.bias.to(type)) {}

  at::Tensor mix(const at::Tensor& input) const { return at::linear(input, weight_, bias_); }
  at::Tensor activate(const at::Tensor& mixed) const { return glu_ ? at::glu(mixed, 2) : mixed.relu(); }

  // Writes the input's gradient into the contiguous `of_input`.
  void backward(const at::Tensor& gradient, const at::Tensor& input, at::Tensor mixed,
                const at::Tensor& of_input) const {
    const at::Tensor of_mixed =
        (glu_ ? at::glu_backward(gradient, mixed, 2) : at::threshold_backward(gradient, mixed, 0))
            .flatten(0, 1);
    mixed.reset();
    gradient_of(layer_.weight).squeeze(2).add_(of_mixed.t().mm(input.flatten(0, 1)));
    gradient_of(layer_.bias).add_(of_mixed.sum(0, false, at::kFloat));
    at::Tensor rows = of_input.view({-1, of_input.size(2)});
    at::mm_out(rows, of_mixed, weight_);
  }

 private:
  Layer layer_;
  bool glu_;
  at::Tensor weight_;
  at::Tensor bias_;
};

// The outermost level has half of all activations, so its backward would set the peak of memory. It takes the
// examples in pieces.
template <typename Body>
void in_pieces(const Block& block, std::int64_t examples, const Body& body) {
  constexpr std::int64_t kPieces = 3;
  const std::int64_t piece = block.outermost ? kernels::divide_up(examples, kPieces) : examples;
  for (std::int64_t first = 0; first < examples; first += piece) {
    body([&](const at::Tensor& whole) { return whole.slice(0, first, first + piece); });
  }
}

}  // namespace

at::Tensor encode(const Block& block, const at::Tensor& input, at::ScalarType type, bool recompute) {
  const bool wanted = input.requires_grad();
  const at::Tensor signal = input.detach();
  std::optional<at::NoGradGuard> no_graph(std::in_place);
  const Strided strided(block, type, /*transposed=*/false);
  const Gate gate(block, type);
  const auto hidden_of = [=](const at::Tensor& part) {
    return strided.forward(part).to(type).relu_().contiguous();
  };
  at::Tensor kept = hidden_of(signal);
  const at::Tensor output = gate.activate(gate.mix(kept));
  if (recompute || block.outermost) kept.reset();
  no_graph.reset();

  const auto backward = [=](const at::Tensor& gradient) {
    std::vector<at::Tensor> of_input;
    in_pieces(block, gradient.size(0), [&](const auto& piece_of) {
      const at::Tensor hidden = kept.defined() ? piece_of(kept) : hidden_of(piece_of(signal));
      at::Tensor of_hidden = at::empty_like(hidden);
      gate.backward(piece_of(gradient), hidden, gate.mix(hidden), of_hidden);
      at::threshold_backward_out(of_hidden, of_hidden, hidden, 0);
      of_input.push_back(strided.backward(of_hidden, piece_of(signal), wanted));
    });
    return std::vector{wanted && of_input.size() > 1 ? at::cat(of_input) : of_input.front()};
  };
  return kernels::with_backward(output, {input, block.gate.weight}, backward);
}

at::Tensor decode(const Block& block, const at::Tensor& input, const at::Tensor& skip) {
  const at::Tensor signal = input.detach();
  const at::Tensor skipped = skip.detach();
  std::optional<at::NoGradGuard> no_graph(std::in_place);
  const Strided strided(block, input.scalar_type(), /*transposed=*/true);
  const Gate gate(block, input.scalar_type());
  // A statement for each, so that each tensor is freed before the next but one is made.
  at::Tensor output = gate.mix((skipped + signal).contiguous());
  output = gate.activate(output);
  output = strided.forward(output);
  if (!block.outermost) output.relu_();
  no_graph.reset();

  const auto backward = [=](const at::Tensor& gradient) {
    const at::Tensor of_sums = block.outermost ? gradient : at::threshold_backward(gradient, output, 0);
    const at::Tensor of_both = at::empty(signal.sizes(), signal.options());
    in_pieces(block, gradient.size(0), [&](const auto& piece_of) {
      const at::Tensor both = (piece_of(skipped) + piece_of(signal)).contiguous();
      at::Tensor mixed = gate.mix(both);
      const at::Tensor of_gated = strided.backward(piece_of(of_sums), gate.activate(mixed), true);
      gate.backward(of_gated, both, std::move(mixed), piece_of(of_both));
    });
    return std::vector{of_both, of_both};
  };
  return kernels::with_backward(output, {input, skip}, backward);
}

}  // namespace rebatch::demucs
