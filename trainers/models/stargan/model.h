// Choi, Uh, Yoo and Ha, "StarGAN v2: Diverse Image Synthesis for Multiple Domains" (2020).
#pragma once

#include "trainers/models/stargan/generator.h"
#include "trainers/models/stargan/styles.h"

namespace rebatch::stargan {

// G, F and E.
struct Translator {
  GeneratorWeights generator;
  MappingNetwork mapping;
  StyleEncoderWeights encoder;
};

// Images of bytes, [examples, side, side, 3], as the networks take them, and back.
at::Tensor from_bytes(const at::Tensor& images);
at::Tensor to_bytes(const at::Tensor& images);

class StarGan final : public Model {
 public:
  // A sample has latent styles of at most this many domains.
  static constexpr std::int64_t kMostSampledDomains = 8;

  explicit StarGan(const Options& options);

  std::vector<Parameter> parameters() override { return list_.all(); }
  void initialise(std::uint64_t seed) override { list_.initialise(seed); }

  std::vector<Adam> optimisers(const Adam& given) const override;
  std::vector<Update> updates() const override;
  void finish_step(std::int64_t step) override;

  at::Tensor loss(Batch batch, const Context& context) override;
  // The style and cycle terms of the averaged networks.
  at::Tensor validation_loss(Batch batch, const Context& context) override;
  // Images of bytes: in the reference's style, translated back, and then in a latent style of each domain.
  std::vector<Example> sample(Batch batch, const Context& context) override;

  const Translator& averaged() const { return averaged_; }

 private:
  at::Tensor discriminator_loss(Batch batch, const Context& context, bool latent, at::ScalarType type) const;
  at::Tensor generator_loss(Batch batch, const Context& context, bool latent, at::ScalarType type) const;
  // Summed over the examples.
  at::Tensor reconstruction_loss(const Generator& generator, const StyleEncoder& encoder, Batch batch,
                                 const at::Tensor& fakes, const at::Tensor& styles) const;

  Options options_;
  ParameterList list_;
  Translator trained_;
  DiscriminatorWeights discriminator_;
  Translator averaged_;
  std::vector<at::Tensor> averages_;
  std::vector<at::Tensor> averaged_weights_;  // what each of those follows
};

}  // namespace rebatch::stargan
