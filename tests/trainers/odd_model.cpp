#include "tests/trainers/odd_model.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include <csignal>
#include <thread>

#include "trainers/nn/parameter_list.h"

namespace rebatch {
namespace {

class Noise : public Dataset {
 public:
  std::int64_t size() const override { return 1024; }

  // With parts of several types and sizes, one of them empty and one not contiguous.
  Example read(std::int64_t index) const override {
    Random random{static_cast<std::uint64_t>(index)};
    const at::Tensor image = at::empty({6, 6, 3});
    for (float& value : std::span(image.data_ptr<float>(), image.numel())) value = random.normal();
    return {at::full({3}, index % 5, at::kByte), at::empty({0}), image.permute({2, 0, 1}),
            at::scalar_tensor(index % 3, at::kLong)};
  }
};

class OddModel : public Model {
 public:
  explicit OddModel(std::string quirk)
      : quirk_(std::move(quirk)),
        pooled_(list_.add("pooled.weight", {8, 3, 3, 3}, init::normal(0.3))),
        // The normalisation takes it out again, so its gradient is nothing but rounding.
        bias_(list_.add("pooled.bias", {8}, init::normal(1))),
        // At first this keeps every gradient from the layer before.
        out_(list_.add("out.weight", {1, 8, 5, 5}, init::constant(0))) {}

  std::vector<Parameter> parameters() override { return list_.all(); }
  void initialise(std::uint64_t seed) override {
    list_.initialise(seed);
    at::manual_seed(seed);  // for the dropout
  }

  std::int64_t statistics_size() const override { return quirk_ == "reads back" ? 1 : 0; }
  at::Tensor statistics(Batch batch, const Context& /*context*/) override {
    return at::full({1}, std::ssize(batch), out_.options());
  }

  at::Tensor loss(Batch batch, const Context& context) override {
    misbehave();
    const double examples =
        context.statistics.defined() ? context.statistics.item<double>() : context.examples;
    const bool strays = quirk_ == "strays once" && out_.is_cuda() && context.step == 1;
    const bool silent = quirk_ == "silent" || (quirk_ == "silent in odd steps" && context.step % 2 == 1);
    return validation_loss(batch, context) * (strays ? 2 : 1) * (silent ? 0 : 1) / examples;
  }

  at::Tensor validation_loss(Batch batch, const Context& /*context*/) override {
    // The simulator computes as the CPU does, so this stands for a GPU's other rounding.
    at::Tensor images = stack_part(batch, 2) * (out_.is_cuda() ? 1 + 2e-7 : 1);
    if (quirk_ == "sinc") images = images.sinc();
    const at::Tensor kernel =
        at::avg_pool2d(pooled_.contiguous(at::MemoryFormat::ChannelsLast), 2, 1, 1, false, true, 4);
    at::Tensor features = at::conv2d(at::constant_pad_nd(images, {1, 1, 1, 1}), kernel, bias_);
    features = features - features.mean({2, 3}, true);
    if (quirk_ == "chaos") features = (1e7 * features).sin();
    if (quirk_ == "dropout") features = at::dropout(features, 0.5, true);
    const at::Tensor wanted = stack_part(batch, 0).sum(1) + stack_part(batch, 3) + 1;
    return (at::conv2d(features.tanh(), out_).flatten() - wanted).square().sum();
  }

 private:
  void misbehave() const {
    const auto take = [&](Bytes size) { at::empty({size}, out_.options().dtype(at::kByte)); };
    if (out_.is_cuda()) {
      if (quirk_ == "absurd") take(Bytes{1} << 50);
      if (quirk_ == "large in fp32" && !at::autocast::is_autocast_enabled(at::kCUDA)) take(100 * kGiB);
      return;
    }
    if (quirk_ == "needs a GPU") throw std::runtime_error("this operator has no CPU kernel");
    if (quirk_ == "large on the CPU") take(4 * kGiB);
    if (quirk_ == "slow on the CPU") std::this_thread::sleep_for(std::chrono::seconds(8));
    if (quirk_ == "killed on the CPU") std::raise(SIGKILL);
  }

  std::string quirk_;
  ParameterList list_;
  at::Tensor pooled_, bias_, out_;
};

class OddRecipe : public Recipe {
 public:
  explicit OddRecipe(Settings& settings) : quirk_(settings.text("model.quirk").value_or("")) {}
  std::unique_ptr<Model> model() const override { return std::make_unique<OddModel>(quirk_); }
  std::unique_ptr<Dataset> training_set(Scan /*scan*/) const override { return std::make_unique<Noise>(); }

 private:
  std::string quirk_;
};

}  // namespace

ModelKind odd_kind() {
  return {"odd", {}, [](Settings& settings) { return std::make_unique<OddRecipe>(settings); }};
}

}  // namespace rebatch
