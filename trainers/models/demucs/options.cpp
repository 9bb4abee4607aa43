#include "trainers/models/demucs/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace rebatch::demucs {
namespace {

constexpr double kLongestSeconds = 3600;

Architecture read_architecture(Settings& settings) {
  constexpr std::int64_t kWidest = 65536;
  constexpr double kLongestHop = 1 << 24;
  Architecture model;
  model.hidden = settings.integer("model.hidden", model.hidden, {1, kWidest});
  model.depth = settings.integer("model.depth", model.depth, {1, 16});
  model.kernel_size = settings.integer("model.kernel_size", model.kernel_size, {1, 256});
  model.stride = settings.integer("model.stride", model.stride, {1, 256});
  model.resample = settings.integer("model.resample", model.resample, {1, 4});
  model.growth = settings.number("model.growth", model.growth, {1, 16});
  model.max_hidden = settings.integer("model.max_hidden", model.max_hidden, {1, kWidest});
  model.causal = settings.flag("model.causal", model.causal);
  model.glu = settings.flag("model.glu", model.glu);
  model.normalize = settings.flag("model.normalize", model.normalize);
  model.floor = settings.number("model.floor", model.floor, {1e-12, 1});
  model.rescale = settings.number("model.rescale", model.rescale, {0, 100});
  if (model.resample == 3) settings.reject("model.resample", "must be 1, 2 or 4");
  if (std::pow(model.stride, model.depth) > kLongestHop) {
    settings.reject(
        settings.has("model.depth") ? "model.depth" : "model.stride",
        fmt::format("is too large: stride to the power of depth must not pass {:.0f}", kLongestHop));
  }
  return model;
}

LossOptions read_loss(Settings& settings) {
  LossOptions loss;
  const std::string distance = settings.choice("loss.distance", {"l1", "l2", "huber"});
  if (distance == "l2") loss.distance = Distance::kL2;
  if (distance == "huber") loss.distance = Distance::kHuber;
  loss.stft = settings.flag("loss.stft", loss.stft);
  for (const auto& [key, factor] : {std::pair{"loss.stft_sc_factor", &loss.stft_sc_factor},
                                    std::pair{"loss.stft_mag_factor", &loss.stft_mag_factor}}) {
    *factor = settings.number(key, *factor, {0, 1000});
  }
  return loss;
}

Augmentation read_augmentation(Settings& settings, std::int64_t segment_length) {
  Augmentation augment;
  augment.remix = settings.flag("augment.remix", augment.remix);
  augment.bandmask = settings.number("augment.bandmask", augment.bandmask, {0, 1});
  augment.shift = settings.integer("augment.shift", augment.shift, {});
  augment.shift_same = settings.flag("augment.shift_same", augment.shift_same);
  augment.revecho = settings.number("augment.revecho", augment.revecho, {0, 1});
  if (augment.shift >= segment_length) {
    settings.reject("augment.shift",
                    fmt::format("must be below the {} samples of a segment; lower it or raise "
                                "data.segment",
                                segment_length));
  }
  return augment;
}

}  // namespace

std::vector<std::int64_t> Architecture::widths() const {
  std::vector<std::int64_t> result{hidden};
  while (std::ssize(result) < depth) {
    result.push_back(std::min(static_cast<std::int64_t>(growth * result.back()), max_hidden));
  }
  return result;
}

std::int64_t Architecture::valid_length(std::int64_t length) const {
  std::int64_t frames = length * resample;
  for (int level = 0; level < depth; ++level) {
    frames = (std::max<std::int64_t>(frames - kernel_size, 0) + stride - 1) / stride + 1;
  }
  for (int level = 0; level < depth; ++level) frames = (frames - 1) * stride + kernel_size;
  return (frames + resample - 1) / resample;
}

Options read_options(Settings& settings) {
  Options options{.architecture = read_architecture(settings), .loss = read_loss(settings)};
  options.sample_rate =
      settings.integer("model.sample_rate", options.sample_rate, {kLowestRate, kHighestRate});
  const auto samples = [&](const char* key, double fallback) {
    return static_cast<std::int64_t>(settings.number(key, fallback, {0.001, kLongestSeconds}) *
                                     options.sample_rate);
  };
  options.segmenting = {.length = options.architecture.valid_length(samples("data.segment", 4)),
                        .stride = samples("data.stride", 1),
                        .pad = settings.flag("data.pad", true)};
  options.augmentation = read_augmentation(settings, options.segmenting.length);
  if (settings.choice("data.matching", {"name", "sort"}) == "sort") options.matching = Matching::kSort;
  options.valid = settings.path("data.valid");
  settings.require("data.train");
  options.train = *settings.path("data.train");
  return options;
}

}  // namespace rebatch::demucs
