#include "trainers/models/demucs/demucs.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "trainers/audio/enhance.h"
#include "trainers/models/demucs/loss.h"
#include "trainers/models/demucs/network.h"
#include "trainers/models/demucs/speech_set.h"
#include "trainers/models/demucs/stream.h"

namespace rebatch::demucs {
namespace {

class DemucsModel final : public Model {
 public:
  explicit DemucsModel(const Options& options) : network_(options.architecture), loss_(options.loss) {}

  std::vector<Parameter> parameters() override { return network_.parameters(); }
  void initialise(std::uint64_t seed) override { network_.initialise(seed); }

  std::int64_t statistics_size() const override { return loss_statistics_size(loss_); }
  bool sums_statistics_in_loss() const override { return true; }
  at::Tensor statistics(Batch batch, const Context& context) override {
    return loss_statistics(estimate(batch, context), stack_part(batch, kClean));
  }

  at::Tensor loss(Batch batch, const Context& context) override {
    return loss_part(loss_, estimate(batch, context), stack_part(batch, kClean), context);
  }

  // One file at a time: they differ in length, and padding would count in the normalisation.
  at::Tensor validation_loss(Batch batch, const Context& /*context*/) override {
    std::vector<at::Tensor> losses;
    losses.reserve(batch.size());
    for (const Example& example : batch) losses.push_back(loss({&example, 1}, {.examples = 1}));
    return at::stack(losses).sum();
  }

  std::vector<Example> sample(Batch batch, const Context& /*context*/) override {
    std::vector<Example> results;
    results.reserve(batch.size());
    for (const Example& example : batch) results.push_back({estimate({&example, 1}, {}).squeeze(0)});
    return results;
  }

  const Network& network() const { return network_; }

 private:
  at::Tensor estimate(Batch batch, const Context& context) const {
    return network_.forward(stack_part(batch, kNoisy), context);
  }

  Network network_;
  LossOptions loss_;
};

class DemucsRecipe final : public Recipe {
 public:
  explicit DemucsRecipe(Settings& settings) : options_(read_options(settings)), sets_(options_) {}

  std::unique_ptr<Model> model() const override { return std::make_unique<DemucsModel>(options_); }
  std::unique_ptr<Dataset> training_set(Scan scan) const override { return sets_.training(scan); }
  std::unique_ptr<Dataset> validation_set(Scan scan) const override { return sets_.validation(scan); }

  std::unique_ptr<Dataset> sample_set(Scan scan) const override { return sets_.samples(scan); }

  void write_samples(Batch inputs, Batch results, const fs::path& folder) const override {
    const auto write = [&](const std::string& name, const at::Tensor& tensor) {
      Signal signal = to_signal(tensor);
      scale(signal, 1 / std::max(peak(signal), 1.0));
      write_recording(folder / name, {options_.sample_rate, Encoding::kInteger16, {signal}});
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      write(fmt::format("{}-noisy.wav", i + 1), inputs[i][kNoisy]);
      write(fmt::format("{}-enhanced.wav", i + 1), results[i].front());
    }
  }

  void infer(Model& model, const Inference& request) const override {
    const Network& network = dynamic_cast<DemucsModel&>(model).network();
    const auto denoise = [&](const Moments& whole, const Source& read, const Sink& write) {
      denoise_in_pieces(network, request.device, {whole.count, whole.deviation(), read, write});
    };
    enhance_files(request.input, request.output,
                  {options_.sample_rate, denoise, request.number("dry", 0, 0, 1)});
  }

 private:
  Options options_;
  SpeechSets sets_;
};

}  // namespace
}  // namespace rebatch::demucs

namespace rebatch {

ModelKind demucs_kind() {
  return {.name = "demucs",
          .defaults = {.epochs = 500, .learning_rate = 3e-4, .beta1 = 0.9, .beta2 = 0.999, .seed = 2036},
          .recipe = [](Settings& settings) { return std::make_unique<demucs::DemucsRecipe>(settings); },
          .infer_options = {{"dry", "The share of the input to mix back in"}}};
}

}  // namespace rebatch
