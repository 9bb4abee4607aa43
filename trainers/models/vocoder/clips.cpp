#include "trainers/models/vocoder/clips.h"

#include <ATen/ATen.h>

#include <atomic>

#include "trainers/audio/index.h"
#include "trainers/audio/index_cache.h"
#include "trainers/audio/listing.h"
#include "trainers/models/vocoder/features.h"

namespace rebatch::vocoder {
namespace {

struct Clip {
  std::string name;  // within its folder
  AudioFile file;
};

auto clip_lister(Scan scan) {
  return [scan](const fs::path& folder) {
    const AudioIndex index = index_audio(folder, scan == Scan::kVerify ? Recheck::kFiles : Recheck::kFolders);
    std::vector<Clip> clips;
    std::vector<std::string> problems;
    for (const AudioFile& file : index.files) {
      clips.push_back({std::string(index.name(file)), file});
      if (std::string problem = length_problem(file); !problem.empty())
        problems.push_back(std::move(problem));
    }
    report_problems("these clips are too long", problems);
    return clips;
  };
}

class Stretches final : public Dataset {
 public:
  Stretches(std::vector<Clip> clips, std::int64_t frames, int bits)
      : clips_(std::move(clips)), gains_(clips_.size()), frames_(frames), bits_(bits) {}

  std::int64_t size() const override { return std::ssize(clips_); }
  Example read(std::int64_t index) const override { return stretch(index, starts(index) / 2, frames_); }

  Example draw(const Draw& draw) const override { return drawn_stretch(draw, frames_); }
  Example draw_small(const Draw& draw) const override {
    return drawn_stretch(draw, std::min<std::int64_t>(frames_, 2));
  }

  std::string describe(std::int64_t index) const override { return clips_[index].file.path; }

  std::string fingerprint() const override {
    std::string all;
    for (const Clip& clip : clips_) all += fmt::format("{}|{}\n", clip.name, clip.file.frames);
    return digest(all);
  }

 private:
  // Silence makes up a clip that is too short.
  std::int64_t length(std::int64_t index) const {
    return std::max(clips_[index].file.length_at(kMel.rate), frames_ * kMel.hop);
  }

  std::int64_t starts(std::int64_t index) const { return kMel.frames(length(index)) - frames_; }

  // The only thing that needs the whole clip. Two threads may both measure it, with the same result.
  double gain(std::int64_t index) const {
    if (gains_[index] == 0) {
      const AudioFile& file = clips_[index].file;
      gains_[index] = loudness_gain(read_mono(file, kMel.rate, 0, file.length_at(kMel.rate)));
    }
    return gains_[index];
  }

  Example drawn_stretch(const Draw& draw, std::int64_t frames) const {
    constexpr std::uint64_t kStart = 1;
    const std::int64_t index = draw.example();
    return stretch(index, draw.random(kStart).below(starts(index)), frames);
  }

  // Analyses only an excerpt, with margins so wide that its ends do not show.
  Example stretch(std::int64_t index, std::int64_t start, std::int64_t frames) const {
    constexpr std::int64_t kMargin = kMel.window / 2 / kMel.hop + 1;
    const std::int64_t before = std::min(start, kMargin);
    const std::int64_t first = (start - before) * kMel.hop;
    const std::int64_t end = std::min((start + frames + kMargin) * kMel.hop, length(index));
    Signal excerpt = read_mono(clips_[index].file, kMel.rate, first, end - first);
    scale(excerpt, gain(index));
    return {mel_features(excerpt).narrow(0, before, frames),
            encode(excerpt, bits_).narrow(0, before * kMel.hop, frames * kMel.hop + 1)};
  }

  std::vector<Clip> clips_;
  mutable std::vector<std::atomic<double>> gains_;
  std::int64_t frames_;
  int bits_;
};

}  // namespace

std::unique_ptr<Dataset> training_clips(const Options& options, Scan scan) {
  return std::make_unique<Stretches>(options.sources.training(clip_lister(scan)), options.frames,
                                     options.architecture.bits);
}

std::unique_ptr<Dataset> validation_clips(const Options& options, Scan scan) {
  if (!options.sources.has_validation()) return nullptr;
  return std::make_unique<Stretches>(options.sources.validation(clip_lister(scan)), options.frames,
                                     options.architecture.bits);
}

std::unique_ptr<Dataset> sample_clips(const Options& options, Scan scan) {
  const auto frames = static_cast<std::int64_t>(std::ceil(options.sample_seconds * kMel.rate / kMel.hop));
  return std::make_unique<Stretches>(options.sources.samples(clip_lister(scan)), frames,
                                     options.architecture.bits);
}

}  // namespace rebatch::vocoder
