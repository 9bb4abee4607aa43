#include "trainers/models/tacotron2/decoder.h"

#include <ATen/ATen.h>

#include "trainers/engine/autocast.h"
#include "trainers/kernels/loop.h"
#include "trainers/nn/backward.h"

namespace rebatch::tacotron2 {
namespace {

using kernels::LoopLinear;

// All that one step hands to the next.
enum Carried {
  kAttentionOutput,
  kAttentionCell,
  kAttended,
  kWeights,
  kWeightsSoFar,
  kDecoderOutput,
  kDecoderCell
};

}  // namespace

// The decoder for one batch of texts. Time comes first in its tensors.
class Decoder::Pass {
 public:
  Pass(const Decoder& decoder, const at::Tensor& memory, const at::Tensor& present, std::int64_t steps,
       const Context& context)
      : attention_(decoder.attention_, memory, present),
        prenet_{LoopLinear(decoder.prenet_[0]), LoopLinear(decoder.prenet_[1])},
        from_prenet_(decoder.attention_rnn_.weight_ih.slice(1, 0, decoder.prenet_[1].size(0))),
        into_decoder_(decoder.decoder_rnn_.weight_ih),
        lstms_{Lstm(decoder.attention_rnn_,
                    at::cat({decoder.attention_rnn_.weight_ih.slice(1, decoder.prenet_[1].size(0)),
                             decoder.attention_rnn_.weight_hh},
                            1)),
               Lstm(decoder.decoder_rnn_, decoder.decoder_rnn_.weight_hh)},
        projection_(at::cat({decoder.frame_weight_, decoder.stop_weight_})),
        projection_bias_(at::cat({decoder.frame_bias_, decoder.stop_bias_})) {
    const at::Device device = memory.device();
    for (const int i : {0, 1}) {
      prenet_masks_[i] = {context, {steps, decoder.prenet_[i].size(0)}, 0.5, kPrenetDropout, i, device};
      if (context.training())
        lstms_[i].masks = {context, {steps, lstms_[i].width}, 0.1, kStateDropout, i, device};
    }
    for (const std::int64_t width : {lstms_[0].width, lstms_[0].width, memory.size(2), memory.size(1),
                                     memory.size(1), lstms_[1].width, lstms_[1].width}) {
      start_.push_back(at::zeros({memory.size(0), width}, memory.options()));
    }
  }

  const Tensors& start() const { return start_; }

  // Takes a step for each of `frames`, and gives the next frames with their stop logits as a last column.
  // The second LSTM feeds nothing back to the first, so all products but the recurrent ones cover all steps.
  at::Tensor advance(std::int64_t first_step, at::Tensor frames, Tensors& state) const {
    const std::int64_t steps = frames.size(0);
    for (const int i : {0, 1})
      frames = prenet_[i](frames).relu_() * prenet_masks_[i].factors(first_step, steps);

    Tensors outputs;
    Tensors attended;
    at::Tensor factors = lstms_[0].masks.factors(first_step, steps);
    for (const at::Tensor& sums : from_prenet_(frames, lstms_[0].bias).unbind()) {
      const at::Tensor fed_back = at::cat({state[kAttended], state[kAttentionOutput]}, 1);
      state[kAttentionOutput] = lstms_[0].step(sums, fed_back, factors, state[kAttentionCell], outputs);
      state[kWeights] = attention_.weights(outputs.back(), state[kWeights], state[kWeightsSoFar]);
      state[kWeightsSoFar] = state[kWeightsSoFar] + state[kWeights];
      state[kAttended] = attended.emplace_back(attention_.attend(state[kWeights]));
    }

    const at::Tensor all_attended = at::stack(attended);
    const at::Tensor inputs = at::cat({at::stack(std::exchange(outputs, {})), all_attended}, 2);
    factors = lstms_[1].masks.factors(first_step, steps);
    for (const at::Tensor& sums : into_decoder_(inputs, lstms_[1].bias).unbind()) {
      state[kDecoderOutput] =
          lstms_[1].step(sums, state[kDecoderOutput], factors, state[kDecoderCell], outputs);
    }
    return projection_(at::cat({at::stack(outputs), all_attended}, 2), projection_bias_);
  }

 private:
  struct Lstm {
    // `of_fed_back` multiplies all that comes from the step before.
    Lstm(const kernels::LstmWeights& weights, const at::Tensor& of_fed_back)
        : recurrent(of_fed_back), bias(weights.bias_ih + weights.bias_hh), width(weights.weight_hh.size(1)) {}

    // Adds the output to `outputs`, and returns it. It is fed back after its dropout.
    at::Tensor step(const at::Tensor& sums, const at::Tensor& fed_back, const at::Tensor& factors,
                    at::Tensor& cell, Tensors& outputs) const {
      at::Tensor output;
      std::tie(output, cell) = kernels::lstm_step(sums, recurrent(fed_back), cell);
      return outputs.emplace_back(factors.defined() ? output * factors[std::ssize(outputs)] : output);
    }

    LoopLinear recurrent;
    at::Tensor bias;
    std::int64_t width;
    Masks masks;
  };

  Attention attention_;
  LoopLinear prenet_[2];
  Masks prenet_masks_[2];
  LoopLinear from_prenet_;
  LoopLinear into_decoder_;
  Lstm lstms_[2];
  LoopLinear projection_;
  at::Tensor projection_bias_;
  Tensors start_;
};

Decoder::Decoder(ParameterList& list, const Architecture& shape)
    : prenet_{add_weight(list, "decoder.prenet.layers.0.linear_layer", {shape.prenet_dim, kMel.bands}),
              add_weight(list, "decoder.prenet.layers.1.linear_layer", {shape.prenet_dim, shape.prenet_dim})},
      attention_rnn_(add_lstm(list, "decoder.attention_rnn", "",
                              shape.prenet_dim + shape.encoder_embedding_dim, shape.attention_rnn_dim)),
      attention_(list, shape),
      decoder_rnn_(add_lstm(list, "decoder.decoder_rnn", "",
                            shape.attention_rnn_dim + shape.encoder_embedding_dim, shape.decoder_rnn_dim)) {
  const auto add_projection = [&](const std::string& layer, std::int64_t outputs) {
    const at::Tensor weight =
        add_weight(list, layer, {outputs, shape.decoder_rnn_dim + shape.encoder_embedding_dim});
    return std::pair{weight, add_bias(list, layer, weight)};
  };
  std::tie(frame_weight_, frame_bias_) = add_projection("decoder.linear_projection.linear_layer", kMel.bands);
  std::tie(stop_weight_, stop_bias_) = add_projection("decoder.gate_layer.linear_layer", 1);
}

Decoded Decoder::follow(const at::Tensor& memory, const at::Tensor& present, const at::Tensor& target,
                        const Context& context) const {
  constexpr std::int64_t kStretch = 32;  // steps that are recomputed together
  const auto pass = std::make_shared<const Pass>(*this, memory, present, target.size(1), context);
  const Autocast off(memory.device().type(), false);
  Tensors state = pass->start();
  Tensors outputs;
  for (const at::Tensor& frames :
       at::constant_pad_nd(target, {0, 0, 1, -1}).transpose(0, 1).split(kStretch)) {
    const auto advance = [pass, frames, first = std::ssize(outputs) * kStretch](Tensors carried) {
      carried.push_back(pass->advance(first, frames, carried));
      return carried;
    };
    state = recomputed_many(context, advance, state);
    outputs.push_back(state.back());
    state.pop_back();
  }
  const at::Tensor all = at::cat(outputs).transpose(0, 1);
  return {all.slice(2, 0, -1), all.select(2, -1)};
}

Decoded Decoder::generate(const at::Tensor& memory, std::int64_t most, const Context& context) const {
  const Pass pass(*this, memory, at::ones({1, memory.size(1)}, memory.options().dtype(at::kBool)), most,
                  context);
  const Autocast off(memory.device().type(), false);
  Tensors state = pass.start();
  Tensors outputs;
  Tensors alignment;
  at::Tensor frame = at::zeros({1, 1, kMel.bands}, memory.options());
  do {
    frame = outputs.emplace_back(pass.advance(std::ssize(outputs), frame, state)).slice(2, 0, -1);
    alignment.push_back(state[kWeights]);
  } while (std::ssize(outputs) < most && outputs.back().select(2, -1).item<float>() <= 0);
  const at::Tensor all = at::cat(outputs, 1);
  return {all.slice(2, 0, -1), all.select(2, -1), at::stack(alignment, 1)};
}

}  // namespace rebatch::tacotron2
