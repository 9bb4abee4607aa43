#include "trainers/models/demucs/speech_set.h"

#include <ATen/ATen.h>

#include "common/error.h"
#include "trainers/models/demucs/augment.h"

namespace rebatch::demucs {
namespace {

std::string describe_part(const AudioPair& pair, int rate, std::int64_t start) {
  return fmt::format("{} and {} from {:.2f} s", pair.noisy.path, pair.clean.path,
                     static_cast<double>(start) / rate);
}

std::vector<std::int64_t> lengths_at(const std::vector<AudioPair>& pairs, int rate) {
  std::vector<std::int64_t> lengths;
  lengths.reserve(pairs.size());
  for (const AudioPair& pair : pairs) lengths.push_back(pair.length_at(rate));
  return lengths;
}

class TrainingSegments final : public Dataset {
 public:
  TrainingSegments(const Options& options, std::shared_ptr<const PairSet> set)
      : options_(options),
        set_(std::move(set)),
        segments_(lengths_at(set_->pairs, options.sample_rate), options.segmenting) {
    if (segments_.size() == 0) {
      throw UserError(
          "no file of {} has the {} samples of a segment; lower data.segment or set data.pad = true",
          options.train.string(), options.segmenting.length);
    }
  }

  std::int64_t size() const override { return segments_.size(); }
  Example read(std::int64_t index) const override { return to_example(clip(index)); }

  Example draw(const Draw& draw) const override {
    return to_example(augment(
        options_.augmentation, options_.sample_rate, draw, [this](std::int64_t i) { return clip(i); },
        *pool_));
  }

  Example draw_small(const Draw& draw) const override {
    Example example = this->draw(draw);
    for (at::Tensor& signal : example) signal = signal.slice(0, 0, options_.sample_rate);
    return example;
  }

  std::string describe(std::int64_t index) const override {
    const auto [file, start] = segments_.find(index);
    return describe_part(set_->pairs[file], options_.sample_rate, start);
  }

  std::string fingerprint() const override { return fmt::format("{}-{}", set_->fingerprint, size()); }

 private:
  Clip clip(std::int64_t index) const {
    const auto [file, start] = segments_.find(index);
    const auto read = [&, start = start](const AudioFile& side) {
      Signal signal = pool_->take(options_.segmenting.length);
      read_mono_into(side, options_.sample_rate, start, signal);
      return signal;
    };
    return {.noisy = read(set_->pairs[file].noisy), .clean = read(set_->pairs[file].clean)};
  }

  // The tensors own the signals, and give them back to the pool.
  Example to_example(Clip clip) const {
    const auto wrap = [&](Signal& signal) {
      const auto held = std::make_shared<Signal>(std::move(signal));
      return at::from_blob(
          held->data(), {std::ssize(*held)}, [held, pool = pool_](void*) { pool->give(std::move(*held)); },
          at::kFloat);
    };
    return {wrap(clip.noisy), wrap(clip.clean)};
  }

  Options options_;
  std::shared_ptr<const PairSet> set_;
  SegmentTable segments_;
  std::shared_ptr<SignalPool> pool_ = std::make_shared<SignalPool>();
};

struct Excerpt {
  std::int64_t file;
  std::int64_t start;
  std::int64_t count;
};

class Excerpts final : public Dataset {
 public:
  Excerpts(std::shared_ptr<const PairSet> set, int rate, std::vector<Excerpt> excerpts)
      : set_(std::move(set)), rate_(rate), excerpts_(std::move(excerpts)) {}

  std::int64_t size() const override { return std::ssize(excerpts_); }

  Example read(std::int64_t index) const override {
    const Excerpt& excerpt = excerpts_[index];
    const auto read = [&](const AudioFile& side) {
      at::Tensor signal = at::empty({std::max<std::int64_t>(excerpt.count, 1)}, at::kFloat);
      read_mono_into(side, rate_, excerpt.start, std::span(signal.data_ptr<float>(), signal.numel()));
      return signal;
    };
    return {read(set_->pairs[excerpt.file].noisy), read(set_->pairs[excerpt.file].clean)};
  }

  std::string describe(std::int64_t index) const override {
    return describe_part(set_->pairs[excerpts_[index].file], rate_, excerpts_[index].start);
  }

  std::string fingerprint() const override { return set_->fingerprint; }

 private:
  std::shared_ptr<const PairSet> set_;
  int rate_;
  std::vector<Excerpt> excerpts_;
};

}  // namespace

std::shared_ptr<const PairSet> SpeechSets::open(const fs::path& folder, Scan scan) const {
  if (auto held = opened_[folder].lock()) return held;
  auto set = std::make_shared<const PairSet>(
      load_pairs(folder, options_.matching, scan == Scan::kVerify ? Recheck::kFiles : Recheck::kFolders));
  opened_[folder] = set;
  return set;
}

std::unique_ptr<Dataset> SpeechSets::training(Scan scan) const {
  return std::make_unique<TrainingSegments>(options_, open(options_.train, scan));
}

std::unique_ptr<Dataset> SpeechSets::validation(Scan scan) const {
  if (!options_.valid) return nullptr;
  const auto set = open(*options_.valid, scan);
  std::vector<Excerpt> excerpts;
  for (std::int64_t file = 0; file < std::ssize(set->pairs); ++file) {
    const std::int64_t length = set->pairs[file].length_at(options_.sample_rate);
    const std::int64_t parts = (length - 1) / (kLongestPassSeconds * options_.sample_rate) + 1;
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::int64_t start = length * part / parts;
      excerpts.push_back({file, start, length * (part + 1) / parts - start});
    }
  }
  return std::make_unique<Excerpts>(set, options_.sample_rate, std::move(excerpts));
}

std::unique_ptr<Dataset> SpeechSets::samples(Scan scan) const {
  constexpr std::int64_t kClips = 3;
  constexpr std::int64_t kClipSeconds = 3;
  const auto set = open(options_.valid.value_or(options_.train), scan);
  const std::int64_t clips = std::min(kClips, std::ssize(set->pairs));
  std::vector<Excerpt> excerpts;
  for (std::int64_t clip = 0; clip < clips; ++clip) {
    const std::int64_t file = clip * std::ssize(set->pairs) / clips;
    const std::int64_t length = set->pairs[file].length_at(options_.sample_rate);
    const std::int64_t count = std::min(length, kClipSeconds * options_.sample_rate);
    excerpts.push_back({file, (length - count) / 2, count});
  }
  return std::make_unique<Excerpts>(set, options_.sample_rate, std::move(excerpts));
}

Signal to_signal(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.cpu().contiguous();
  return {dense.data_ptr<float>(), dense.data_ptr<float>() + dense.numel()};
}

}  // namespace rebatch::demucs
