#include "trainers/models/yukarin/networks.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "trainers/kernels/support.h"
#include "trainers/models/yukarin/envelope_sets.h"
#include "trainers/nn/backward.h"
#include "trainers/nn/dropout.h"

namespace rebatch::yukarin {
namespace {

constexpr double kLeak = 0.2;
constexpr std::int64_t kDepth = 8;
constexpr std::size_t kLayersWithDropout = 3;

struct Kernel {
  std::int64_t side;
  Convolution::Shape shape;
};

constexpr Kernel kPoint{1, {}};
constexpr Kernel kFlat{3, {.padding = 1}};
constexpr Kernel kDown{4, {.stride = 2, .padding = 1}};
constexpr Kernel kUp{4, {.stride = 2, .padding = 1, .transposed = true}};

struct Declarer {
  ParameterList& list;
  std::string prefix;
  Optimiser optimiser;

  Layer plain(const std::string& key, std::int64_t inputs, std::int64_t outputs, const Kernel& kernel) const {
    const auto [first, second] =
        kernel.shape.transposed ? std::pair{inputs, outputs} : std::pair{outputs, inputs};
    const Use use{.optimiser = optimiser};
    return {list.add(prefix + key + "/W", {first, second, kernel.side, kernel.side}, init::normal(0.02), use),
            list.add(prefix + key + "/b", {outputs}, init::constant(0), use), kernel.shape};
  }

  Layer normalised(const std::string& key, std::int64_t inputs, std::int64_t outputs,
                   const Kernel& kernel) const {
    Layer layer = plain(key + "/c", inputs, outputs, kernel);
    layer.norm = BatchNorm(list, prefix + key + "/batchnorm/", outputs,
                           {.names = {"gamma", "beta", "avg_mean", "avg_var", ""},
                            .epsilon = 2e-5,
                            .uses = optimiser == kDiscriminator ? 2 : 1,
                            .optimiser = optimiser});
    // The reference stores this counter and never moves it.
    list.add(prefix + key + "/batchnorm/N", {}, init::constant(0), {Role::kKept});
    return layer;
  }
};

}  // namespace

at::Tensor Layer::convolve(const at::Tensor& input) const {
  return Convolution(weight, norm ? at::Tensor() : bias, shape, kernels::working_type(input))(input);
}

// The norm takes a bias out again, so that bias has no gradient. What would be computed is rounding noise,
// which Adam would turn into steps.
at::Tensor Layer::forward(const at::Tensor& input, const Context& context, double slope, int use) const {
  at::Tensor sums = convolve(input);
  return norm ? norm->rectified(sums, context, slope, use, bias) : at::leaky_relu_(sums, slope);
}

Predictor::Predictor(ParameterList& list, const Size& size) {
  const Declarer declare{list, "predictor/", kPredictor};
  const auto width = [&](std::int64_t level) {
    return size.base_channels << std::min<std::int64_t>(level, 3);
  };
  encoder_.push_back(declare.plain("encoder/c0", 1, width(0), kFlat));
  for (std::int64_t level = 1; level < kDepth; ++level) {
    encoder_.push_back(declare.normalised(fmt::format("encoder/c{}", level), width(level - 1), width(level),
                                          level < size.extensive_layers ? kDown : kPoint));
  }
  for (std::int64_t level = kDepth - 1; level > 0; --level) {
    decoder_.push_back(declare.normalised(fmt::format("decoder/c{}", decoder_.size()),
                                          (decoder_.empty() ? 1 : 2) * width(level), width(level - 1),
                                          level < size.extensive_layers ? kUp : kPoint));
  }
  decoder_.push_back(declare.plain("decoder/c7", 2 * width(0), 1, kFlat));
}

at::Tensor Predictor::operator()(const at::Tensor& input, const Context& context) const {
  Tensors skips;
  for (const Layer& layer : encoder_) {
    const auto encode = [&layer, context](const Tensors& in) { return layer.forward(in[0], context, kLeak); };
    skips.push_back(recomputed(context, encode, {skips.empty() ? input : skips.back()}));
  }
  Tensors joined;
  for (std::size_t i = 0; i < decoder_.size(); ++i) {
    const auto decode = [&layer = decoder_[i], context, i](const Tensors& in) {
      const at::Tensor both = in.size() == 1 ? in[0] : at::cat(in, 1);
      if (!layer.norm) return layer.convolve(both);
      const double rate = context.training() && i < kLayersWithDropout ? 0.5 : 0;
      return dropout(layer.forward(both, context, 0), context, rate, kDropout, i);
    };
    joined.push_back(std::move(skips.back()));
    skips.pop_back();
    joined = {recomputed(context, decode, std::move(joined))};
  }
  return joined.front().to(at::kFloat);
}

Discriminator::Discriminator(ParameterList& list, const Size& size) {
  const Declarer declare{list, "discriminator/", kDiscriminator};
  const std::int64_t base = size.base_channels;
  of_input_ = declare.plain("c0_0/c", 1, base, kDown);
  of_output_ = declare.plain("c0_1/c", 1, base, kDown);
  for (std::int64_t i = 1; i < 4; ++i) {
    inner_.push_back(declare.normalised(fmt::format("c{}", i), base << i, base << (i + 1),
                                        i < size.extensive_layers ? kDown : kPoint));
  }
  last_ = declare.plain("c4", base << 4, 1, 4 < size.extensive_layers ? kFlat : kPoint);
}

at::Tensor Discriminator::operator()(const at::Tensor& input, const at::Tensor& output,
                                     const Context& context, Pair pair) const {
  at::Tensor signal =
      at::cat({of_input_.forward(input, context, kLeak), of_output_.forward(output, context, kLeak)}, 1);
  for (const Layer& layer : inner_) signal = layer.forward(signal, context, kLeak, pair);
  return last_.convolve(signal).to(at::kFloat);
}

}  // namespace rebatch::yukarin
