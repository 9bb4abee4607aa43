#include "trainers/models/vocoder/network.h"

#include <ATen/ATen.h>

#include "trainers/engine/autocast.h"
#include "trainers/kernels/gru.h"
#include "trainers/kernels/loop.h"
#include "trainers/kernels/support.h"
#include "trainers/models/vocoder/features.h"
#include "trainers/nn/backward.h"
#include "trainers/nn/recurrent.h"
#include "trainers/nn/rounding.h"
#include "trainers/nn/upload.h"

namespace rebatch::vocoder {
namespace {

using kernels::LoopLinear;

enum GruTensor { kInputWeight, kStateWeight, kInputBias, kStateBias };

void add_gru(ParameterList& list, Tensors& tensors, const char* layer, const char* suffix,
             std::int64_t inputs, std::int64_t hidden) {
  const auto add = [&](const char* name, at::IntArrayRef shape) {
    tensors.push_back(list.add(fmt::format("rnnms.{}.{}_{}", layer, name, suffix), shape,
                               init::uniform(1 / std::sqrt(hidden))));
  };
  add("weight_ih", {3 * hidden, inputs});
  add("weight_hh", {3 * hidden, hidden});
  add("bias_ih", {3 * hidden});
  add("bias_hh", {3 * hidden});
}

// [hop, examples, 1]
at::Tensor uniform_draws(std::span<Random> randoms, at::Device device) {
  std::vector<float> draws(kMel.hop * randoms.size());
  for (std::size_t i = 0; i < draws.size(); ++i) draws[i] = randoms[i % randoms.size()].uniform();
  return upload(draws, device).view({kMel.hop, -1, 1});
}

// The summed cross-entropy. Each of `stretches` is the conditioning of some frames.
template <typename Pass>
at::Tensor in_stretches(std::shared_ptr<const Pass> pass, const Tensors& stretches, const at::Tensor& codes,
                        std::int64_t width, const Context& context) {
  const at::Tensor in_time = codes.t().contiguous();
  at::Tensor state = at::zeros({codes.size(0), width}, stretches.front().options());
  at::Tensor sum;
  std::int64_t first = 0;
  for (const at::Tensor& conditioning : stretches) {
    const at::Tensor own = in_time.narrow(0, first, conditioning.size(0) * kMel.hop + 1);
    first += own.size(0) - 1;
    const bool is_last = &conditioning == &stretches.back();
    const auto through = [pass, own, is_last](const Tensors& given) {
      const at::Tensor states = pass->states(given[0], own.slice(0, 0, -1), given[1]);
      const at::Tensor logits = pass->logits(states).flatten(0, -2);
      const at::Tensor loss =
          at::nll_loss(logits.log_softmax(1, at::kFloat), own.slice(0, 1).flatten(), {}, at::Reduction::Sum);
      return Tensors{loss, is_last ? at::Tensor() : states[-1].clone()};
    };
    const Tensors results = recomputed_many(context, through, {conditioning, state});
    sum = sum.defined() ? sum + results[0] : results[0];
    state = results[1];
  }
  return sum;
}

}  // namespace

// The weights as one pass uses them: each is rounded once. The GRU's input is an embedding and a frame, so
// its product is a row of a table plus a term that holds for the whole frame. Time comes first in all
// tensors.
class Network::Pass {
 public:
  explicit Pass(const Network& network)
      : network_(network),
        from_frame_(network.rnn_[kInputWeight].slice(1, network.shape_.embedding_dim)),
        table_(LoopLinear(network.rnn_[kInputWeight].slice(1, 0, network.shape_.embedding_dim))(
            network.embedding_)),
        fc1_(network.fc1_.weight),
        fc2_(network.fc2_.weight) {}

  at::Tensor frame_sums(const at::Tensor& conditioning) const {
    return from_frame_(conditioning, network_.rnn_[kInputBias]);
  }
  at::Tensor code_sums(const at::Tensor& codes) const { return at::embedding(table_, codes); }

  // The GRU's state after each of the codes, which fill whole frames. On the CPU.
  at::Tensor states(const at::Tensor& conditioning, const at::Tensor& codes, const at::Tensor& state) const {
    const at::Tensor sums =
        code_sums(codes.unflatten(0, {-1, kMel.hop})) + frame_sums(conditioning).unsqueeze(1);
    return kernels::gru(sums.flatten(0, 1), state, network_.rnn_[kStateWeight], network_.rnn_[kStateBias]);
  }

  at::Tensor logits(const at::Tensor& states) const {
    return fc2_(fc1_(states, network_.fc1_.bias).relu_(), network_.fc2_.bias);
  }

 private:
  const Network& network_;
  LoopLinear from_frame_;
  at::Tensor table_;
  LoopLinear fc1_;
  LoopLinear fc2_;
};

// The same for training on a GPU, where cuDNN takes the whole recurrence in one call, but not from sums.
class Network::CudnnPass {
 public:
  CudnnPass(const Network& network, at::ScalarType type)
      : gru_(network.rnn_, type),
        weights_(rounded_together({network.embedding_, network.fc1_.weight, network.fc2_.weight}, type)),
        // Apart, because cuBLAS needs a bias to be aligned (pytorch#194497).
        biases_{rounded(network.fc1_.bias, type), rounded(network.fc2_.bias, type)} {}

  at::Tensor states(const at::Tensor& conditioning, const at::Tensor& codes, const at::Tensor& state) const {
    const at::Tensor input = at::cat({at::embedding(weights_[kEmbedding], codes.unflatten(0, {-1, kMel.hop})),
                                      conditioning.unsqueeze(1).expand({-1, kMel.hop, -1, -1})},
                                     3);
    return gru_(input.flatten(0, 1), state.unsqueeze(0));
  }

  at::Tensor logits(const at::Tensor& states) const {
    const at::Tensor hidden = at::linear(states.flatten(0, 1), weights_[kWeight1], biases_[0]).relu_();
    return at::linear(hidden, weights_[kWeight2], biases_[1]);
  }

 private:
  enum { kEmbedding, kWeight1, kWeight2 };

  Gru gru_;
  Tensors weights_;
  at::Tensor biases_[2];
};

Network::Network(const Architecture& shape) : shape_(shape) {
  const std::int64_t conditioning = 2 * shape.conditioning_size;
  for (const char* suffix : {"l0", "l0_reverse"}) {
    add_gru(list_, encoder_, "encoder", suffix, kMel.bands, shape.conditioning_size);
  }
  for (const char* suffix : {"l1", "l1_reverse"}) {
    add_gru(list_, encoder_, "encoder", suffix, conditioning, shape.conditioning_size);
  }
  embedding_ =
      list_.add("rnnms.decoder.embedding.weight", {shape.levels(), shape.embedding_dim}, init::normal(1));
  add_gru(list_, rnn_, "decoder.rnn", "l0", shape.embedding_dim + conditioning, shape.rnn_size);
  const auto add_linear = [&](const std::string& layer, std::int64_t inputs, std::int64_t outputs) {
    const Initialiser uniform = init::uniform(1 / std::sqrt(inputs));
    return Linear{list_.add(layer + ".weight", {outputs, inputs}, uniform),
                  list_.add(layer + ".bias", {outputs}, uniform)};
  };
  fc1_ = add_linear("rnnms.decoder.fc1", shape.rnn_size, shape.fc_size);
  fc2_ = add_linear("rnnms.decoder.fc2", shape.fc_size, shape.levels());
}

at::Tensor Network::condition(const at::Tensor& frames, at::ScalarType type) const {
  return Gru(encoder_, type,
             /*both_ways=*/true)(frames.transpose(0, 1).to(type, false, false, at::MemoryFormat::Contiguous));
}

at::Tensor Network::summed_loss(const at::Tensor& frames, const at::Tensor& codes,
                                const Context& context) const {
  // A frame at a time, only what backward needs is ever held for all of them. But each call costs a GPU
  // kernels.
  if (kernels::serves(frames)) {
    return in_stretches(std::make_shared<const Pass>(*this), condition(frames, at::kFloat).split(1), codes,
                        shape_.rnn_size, context);
  }
  const at::ScalarType type = kernels::working_type(frames);
  const at::Tensor conditioning = condition(frames, type);
  // cuDNN's GRU has been seen to read out of bounds on very large calls (pytorch#65301).
  constexpr std::int64_t kMostStates = 1 << 28;
  const std::int64_t steps = std::min(kMostRecurrentSteps, kMostStates / (frames.size(0) * shape_.rnn_size));
  const bool keeps_little = context.recompute || !at::GradMode::is_enabled();
  const std::int64_t stretch = keeps_little ? 1 : std::max<std::int64_t>(steps / kMel.hop, 1);
  return in_stretches(std::make_shared<const CudnnPass>(*this, type),
                      stretch < frames.size(1) ? conditioning.split(stretch) : Tensors{conditioning}, codes,
                      shape_.rnn_size, context);
}

at::Tensor Network::generate(const at::Tensor& frames, std::span<Random> randoms) const {
  const c10::InferenceMode no_graph;
  // A GPU's time here goes by the number of kernels, to which rounding would only add.
  const at::DeviceType device = frames.device().type();
  const Autocast as_it_pays(device, frames.is_cpu() && at::autocast::is_autocast_enabled(device));
  const Pass pass(*this);
  const LoopLinear from_state(rnn_[kStateWeight]);
  const Autocast off(device, false);
  const at::Tensor conditioning = condition(frames, at::kFloat);
  const std::int64_t examples = frames.size(0);

  const at::Tensor codes =
      at::empty({frames.size(1) * kMel.hop, examples, 1}, frames.options().dtype(at::kLong));
  at::Tensor state = at::zeros({examples, shape_.rnn_size}, frames.options());
  at::Tensor code = at::full({examples, 1}, shape_.levels() / 2, codes.options());
  for (std::int64_t frame = 0; frame < frames.size(1); ++frame) {
    const at::Tensor frame_sums = pass.frame_sums(conditioning[frame]);
    const at::Tensor draws = uniform_draws(randoms, frames.device());
    for (std::int64_t i = 0; i < kMel.hop; ++i) {
      kernels::advance_gru(pass.code_sums(code.view(-1)).add_(frame_sums),
                           from_state(state, rnn_[kStateBias]), state);
      code = codes[frame * kMel.hop + i];
      at::searchsorted_out(code, pass.logits(state).softmax(1).cumsum_(1), draws[i]);
      code.clamp_max_(shape_.levels() - 1);  // the probabilities may add up to a little less than the draw
    }
  }
  return codes.squeeze(2).t();
}

}  // namespace rebatch::vocoder
