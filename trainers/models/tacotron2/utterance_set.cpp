#include "trainers/models/tacotron2/utterance_set.h"

#include <ATen/ATen.h>

#include "trainers/audio/index_cache.h"
#include "trainers/models/tacotron2/metadata.h"

namespace rebatch::tacotron2 {
namespace {

// A clip's frames take a few milliseconds, far less than a pass over them, so none are stored.
class UtteranceSet final : public Dataset {
 public:
  UtteranceSet(std::vector<Utterance> utterances, Scan scan) : utterances_(std::move(utterances)) {
    if (scan == Scan::kVerify) verify(utterances_);
  }

  std::int64_t size() const override { return std::ssize(utterances_); }

  Example read(std::int64_t index) const override {
    const AudioFile file = utterances_[index].audio();
    const Signal signal = read_mono(file, kMel.rate, 0, file.length_at(kMel.rate));
    return {at::tensor(utterances_[index].symbols()),
            mel_.analyse(signal).clamp_min_(kLeastMagnitude).log_()};
  }

  Example draw_small(const Draw& draw) const override {
    constexpr std::int64_t kSymbols = 24;
    constexpr std::int64_t kSteps = 12;
    const Example whole = read(draw.example());
    // Lengths that differ also try the padding.
    const std::int64_t less = draw.position % 3;
    return {whole[kText].slice(0, 0, kSymbols - less), whole[kFrames].slice(0, 0, kSteps - less)};
  }

  std::string describe(std::int64_t index) const override {
    return fmt::format("{} ({})", utterances_[index].name, utterances_[index].place());
  }

  std::string fingerprint() const override {
    std::string names;
    for (const Utterance& utterance : utterances_)
      names += fs::path(utterance.name).filename().string() + "\n";
    return digest(names);
  }

 private:
  std::vector<Utterance> utterances_;
  Mel mel_{kMel};
};

}  // namespace

std::unique_ptr<Dataset> training_utterances(const Sources& sources, Scan scan) {
  return std::make_unique<UtteranceSet>(sources.training(read_metadata), scan);
}

std::unique_ptr<Dataset> validation_utterances(const Sources& sources, Scan scan) {
  if (!sources.has_validation()) return nullptr;
  return std::make_unique<UtteranceSet>(sources.validation(read_metadata), scan);
}

std::unique_ptr<Dataset> sample_utterances(const Sources& sources) {
  return std::make_unique<UtteranceSet>(sources.samples(read_metadata), Scan::kTrustIndex);
}

std::int64_t most_frames() { return kMel.frames(std::int64_t{kMostSeconds} * kMel.rate); }

}  // namespace rebatch::tacotron2
