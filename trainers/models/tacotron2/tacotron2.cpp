#include "trainers/models/tacotron2/tacotron2.h"

#include <ATen/ATen.h>

#include "trainers/models/tacotron2/speak.h"
#include "trainers/models/tacotron2/utterance_set.h"
#include "trainers/nn/upload.h"

namespace rebatch::tacotron2 {
namespace {

class TacotronModel final : public Model {
 public:
  explicit TacotronModel(const Options& options) : shape_(options.architecture), network_(options) {}

  const Network& network() const { return network_; }

  std::vector<Parameter> parameters() override { return network_.parameters().all(); }
  void initialise(std::uint64_t seed) override { network_.parameters().initialise(seed); }

  std::vector<Adam> optimisers(const Adam& given) const override {
    Adam adam = given;
    adam.weight_decay = 1e-6;
    adam.clip_norm = 1;
    return {adam};
  }

  // The loss is divided by the global batch's longest length. Statistics are sums, so they count the examples
  // of each length.
  std::int64_t statistics_size() const override { return most_frames() + 1; }
  at::Tensor statistics(Batch batch, const Context& /*context*/) override {
    std::vector<float> counts(statistics_size());
    for (const Example& example : batch) ++counts.at(example[kFrames].size(0));
    return upload(counts, batch.front()[kFrames].device());
  }

  // Roughly the values that backward needs. The whole batch is padded to its longest text and clip.
  std::optional<double> extent(Batch batch) const override {
    double symbols = 0;
    double frames = 0;
    for (const Example& example : batch) {
      symbols = std::max<double>(symbols, example[kText].size(0));
      frames = std::max<double>(frames, example[kFrames].size(0));
    }
    const double for_frame = 10 * (shape_.attention_rnn_dim + shape_.decoder_rnn_dim) +
                             14 * shape_.postnet_embedding_dim + 12 * kMel.bands;
    const double for_symbol = 20 * shape_.encoder_embedding_dim;
    const double for_both = shape_.attention_dim + 2 * kLocationKernel;
    return batch.size() * (frames * for_frame + symbols * for_symbol + frames * symbols * for_both);
  }

  at::Tensor loss(Batch batch, const Context& context) override {
    const at::Tensor& counts = context.statistics;
    const at::Tensor longest = (at::arange(counts.size(0), counts.options()) * (counts > 0)).max();
    return network_.summed_losses(batch, context).sum() / (longest * context.examples);
  }

  // Each as if it were alone in its batch.
  at::Tensor validation_loss(Batch batch, const Context& context) override {
    Context alone = context;
    alone.group = 1;
    return (network_.summed_losses(batch, alone) / Lengths(batch, kFrames, 1).own()).sum();
  }

  std::vector<Example> sample(Batch batch, const Context& context) override {
    std::vector<Example> results;
    results.reserve(batch.size());
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const Decoded decoded = network_.generate(batch[i][kText], context.part(i, 1));
      results.push_back({decoded.frames[0], decoded.alignment[0]});
    }
    return results;
  }

 private:
  Architecture shape_;
  Network network_;
};

class TacotronRecipe final : public Recipe {
 public:
  explicit TacotronRecipe(Settings& settings) : options_(settings) {}

  std::unique_ptr<Model> model() const override { return std::make_unique<TacotronModel>(options_); }
  std::unique_ptr<Dataset> training_set(Scan scan) const override {
    return training_utterances(options_.sources, scan);
  }
  std::unique_ptr<Dataset> validation_set(Scan scan) const override {
    return validation_utterances(options_.sources, scan);
  }
  std::unique_ptr<Dataset> sample_set(Scan /*scan*/) const override {
    return sample_utterances(options_.sources);
  }

  void write_samples(Batch inputs, Batch results, const fs::path& folder) const override {
    write_speech_samples(inputs, results, folder);
  }
  void infer(Model& model, const Inference& request) const override {
    speak(dynamic_cast<TacotronModel&>(model).network(), request);
  }

 private:
  Options options_;
};

}  // namespace
}  // namespace rebatch::tacotron2

namespace rebatch {

ModelKind tacotron2_kind() {
  return {.name = "tacotron2",
          .defaults = {.epochs = 500,
                       .learning_rate = 1e-3,
                       .seed = 1234,
                       .full_batches = true,
                       .sample_every = 1000},
          .recipe = [](Settings& settings) { return std::make_unique<tacotron2::TacotronRecipe>(settings); },
          .infer_options = {
              {"vocoder", "A run of universal-vocoder that makes the sound, in place of Griffin-Lim"},
              {"seed", "Chooses the random draws (0)"}}};
}

}  // namespace rebatch
