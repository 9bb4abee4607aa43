#include "trainers/models/tacotron2/network.h"

#include <ATen/ATen.h>

#include "trainers/kernels/support.h"
#include "trainers/models/tacotron2/text.h"
#include "trainers/models/tacotron2/utterance_set.h"
#include "trainers/nn/backward.h"
#include "trainers/nn/recurrent.h"

namespace rebatch::tacotron2 {
namespace {

std::vector<Convolutions::Shape> postnet_shapes(std::int64_t width) {
  std::vector<Convolutions::Shape> shapes(4, {width, Activation::kTanh});
  shapes.push_back({kMel.bands, Activation::kNone});
  return shapes;
}

at::Tensor padded_part(Batch batch, Part part) {
  Tensors parts;
  parts.reserve(batch.size());
  for (const Example& example : batch) parts.push_back(example[part]);
  return at::pad_sequence(parts, /*batch_first=*/true);
}

// [examples, time, width], in and out.
at::Tensor run_forwards(const at::Tensor& input, const kernels::LstmWeights& weights) {
  const at::Tensor sequence = input.transpose(0, 1).to(kernels::working_type(input));
  return lstm_layer(sequence, {&weights, 1}).transpose(0, 1).to(at::kFloat);
}

// Each example's own symbols in the opposite order, and then its padding.
at::Tensor reversed(const at::Tensor& input, const Lengths& lengths) {
  const at::Tensor places = at::arange(input.size(1), lengths.own().options());
  const at::Tensor sources = (lengths.own().unsqueeze(1) - 1 - places).remainder(input.size(1));
  return input.gather(1, sources.unsqueeze(2).expand_as(input));
}

}  // namespace

Network::Network(const Options& options)
    : max_decoder_steps_(options.max_decoder_steps),
      width_(options.architecture.encoder_embedding_dim),
      embedding_(add_weight(list_, "embedding", {kSymbolCount, width_})),
      encoder_(list_, "encoder", width_, std::vector(3, Convolutions::Shape{width_, Activation::kRelu}),
               kEncoderDropout),
      forwards_(add_lstm(list_, "encoder.lstm", "_l0", width_, width_ / 2)),
      backwards_(add_lstm(list_, "encoder.lstm", "_l0_reverse", width_, width_ / 2)),
      decoder_(list_, options.architecture),
      postnet_(list_, "postnet", kMel.bands, postnet_shapes(options.architecture.postnet_embedding_dim),
               kPostnetDropout) {}

// What lies past an example's length is left as it comes: attention gives it no weight.
at::Tensor Network::encode(Batch batch, const Lengths& lengths, const Context& context) const {
  const at::Tensor symbols =
      encoder_.forward(at::embedding(embedding_, padded_part(batch, kText)), lengths, context);
  return at::cat({run_forwards(symbols, forwards_),
                  reversed(run_forwards(reversed(symbols, lengths), backwards_), lengths)},
                 2);
}

at::Tensor Network::summed_losses(Batch batch, const Context& context) const {
  const Lengths symbols(batch, kText, context.group);
  const Lengths frames(batch, kFrames, context.group);
  const at::Tensor target = padded_part(batch, kFrames);
  const Decoded decoded =
      decoder_.follow(encode(batch, symbols, context), symbols.within_example(), target, context);
  const at::Tensor refined = decoded.frames + postnet_.forward(decoded.frames, frames, context);

  const at::Tensor is_last = at::one_hot(frames.own() - 1, target.size(1)).to(at::kFloat);
  const at::Tensor losses =
      ((decoded.frames - target).square() + (refined - target).square()).mean(2) +
      at::binary_cross_entropy_with_logits(decoded.stops, is_last, {}, {}, at::Reduction::None);
  return (losses * frames.within_example()).sum(1);
}

Decoded Network::generate(const at::Tensor& text, const Context& context) const {
  Example example{text};
  const Batch alone(&example, 1);
  Decoded decoded = decoder_.generate(encode(alone, {alone, kText, 1}, context), max_decoder_steps_, context);
  example.push_back(decoded.frames[0]);
  decoded.frames = decoded.frames + postnet_.forward(decoded.frames, {alone, kFrames, 1}, context);
  return decoded;
}

}  // namespace rebatch::tacotron2
