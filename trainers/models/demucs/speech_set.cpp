#include "trainers/models/demucs/speech_set.h"

#include <ATen/ATen.h>

#include "common/error.h"
#include "trainers/models/demucs/augment.h"

namespace rebatch::demucs {
namespace {

PairSet open_pairs(const fs::path& folder, const Options& options, Scan scan) {
  return load_pairs(folder, options.matching, scan == Scan::kVerify ? Recheck::kFiles : Recheck::kFolders);
}

Clip read_clip(const AudioPair& pair, int rate, std::int64_t start, std::int64_t count) {
  return {.noisy = read_mono(pair.noisy, rate, start, count),
          .clean = read_mono(pair.clean, rate, start, count)};
}

Example to_example(const Clip& clip) { return {to_tensor(clip.noisy), to_tensor(clip.clean)}; }

std::string describe_pair(const AudioPair& pair) { return pair.noisy.path + " and " + pair.clean.path; }

std::vector<std::int64_t> lengths_at(const std::vector<AudioPair>& pairs, int rate) {
  std::vector<std::int64_t> lengths;
  lengths.reserve(pairs.size());
  for (const AudioPair& pair : pairs) lengths.push_back(pair.length_at(rate));
  return lengths;
}

class TrainingSegments final : public Dataset {
 public:
  TrainingSegments(const Options& options, Scan scan)
      : options_(options),
        set_(open_pairs(options.train, options, scan)),
        segments_(lengths_at(set_.pairs, options.sample_rate), options.segmenting) {
    if (segments_.size() == 0) {
      throw UserError(
          "no file of {} has the {} samples of a segment; lower data.segment or set data.pad = true",
          options.train.string(), options.segmenting.length);
    }
  }

  std::int64_t size() const override { return segments_.size(); }
  Example read(std::int64_t index) const override { return to_example(clip(index)); }

  Example draw(const Draw& draw) const override {
    return to_example(augment(options_.augmentation, options_.sample_rate, draw,
                              [this](std::int64_t i) { return clip(i); }));
  }

  std::string describe(std::int64_t index) const override {
    const auto [file, start] = segments_.find(index);
    return fmt::format("{} from {:.2f} s", describe_pair(set_.pairs[file]),
                       static_cast<double>(start) / options_.sample_rate);
  }

  std::string fingerprint() const override { return fmt::format("{}-{}", set_.fingerprint, size()); }

 private:
  Clip clip(std::int64_t index) const {
    const auto [file, start] = segments_.find(index);
    return read_clip(set_.pairs[file], options_.sample_rate, start, options_.segmenting.length);
  }

  Options options_;
  PairSet set_;
  SegmentTable segments_;
};

class ValidationFiles final : public Dataset {
 public:
  ValidationFiles(PairSet set, int rate) : set_(std::move(set)), rate_(rate) {}

  std::int64_t size() const override { return std::ssize(set_.pairs); }

  Example read(std::int64_t index) const override {
    const AudioPair& pair = set_.pairs[index];
    return to_example(read_clip(pair, rate_, 0, std::max<std::int64_t>(pair.length_at(rate_), 1)));
  }

  std::string describe(std::int64_t index) const override { return describe_pair(set_.pairs[index]); }
  std::string fingerprint() const override { return set_.fingerprint; }

 private:
  PairSet set_;
  int rate_;
};

}  // namespace

std::unique_ptr<Dataset> training_segments(const Options& options, Scan scan) {
  return std::make_unique<TrainingSegments>(options, scan);
}

std::unique_ptr<Dataset> validation_files(const Options& options, Scan scan) {
  if (!options.valid) return nullptr;
  return std::make_unique<ValidationFiles>(open_pairs(*options.valid, options, scan), options.sample_rate);
}

at::Tensor to_tensor(Samples signal) { return at::tensor(at::ArrayRef<float>(signal.data(), signal.size())); }

}  // namespace rebatch::demucs
