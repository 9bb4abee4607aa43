#include "trainers/models/stargan/model.h"

#include <ATen/ATen.h>

#include "trainers/engine/autocast.h"
#include "trainers/kernels/support.h"
#include "trainers/models/stargan/image_sets.h"

namespace rebatch::stargan {
namespace {

enum Optimiser : std::size_t { kGenerator, kMapping, kEncoder, kDiscriminator, kOptimisers };

template <typename MakeScope>
Translator declare_translator(const Architecture& architecture, const MakeScope& scope) {
  return {{scope("generator", kGenerator), architecture},
          {scope("mapping_network", kMapping), architecture},
          {scope("style_encoder", kEncoder), architecture}};
}

at::Tensor images_of(Batch batch, Part part) { return from_bytes(stack_part(batch, part)); }

// Each example's mean absolute difference, summed.
at::Tensor distance(const at::Tensor& first, const at::Tensor& second) {
  return (first - second).abs().mean() * first.size(0);
}

// The convolutions take autocast's type by hand, and all else stays in fp32.
struct ManualCasts {
  explicit ManualCasts(Batch batch)
      : type(kernels::working_type(batch.front()[kSource])),
        off(batch.front()[kSource].device().type(), false) {}

  at::ScalarType type;
  Autocast off;
};

// Unlike NoGradGuard alone, it also spares the host autograd's bookkeeping for each operation and view.
struct WithoutAutograd {
  at::NoGradGuard no_gradients;
  at::AutoDispatchBelowADInplaceOrView no_bookkeeping;
};

}  // namespace

at::Tensor from_bytes(const at::Tensor& images) {
  return images.permute({0, 3, 1, 2}).to(at::kFloat) / 127.5 - 1;
}

at::Tensor to_bytes(const at::Tensor& images) {
  return ((images + 1) * 127.5).round().clamp(0, 255).to(at::kByte).permute({0, 2, 3, 1}).contiguous();
}

StarGan::StarGan(const Options& options)
    : options_(options),
      trained_(declare_translator(
          options.architecture,
          [&](const char* name, Optimiser optimiser) { return Scope(list_, name, optimiser); })),
      discriminator_(Scope(list_, "discriminator", kDiscriminator), options.architecture),
      averaged_(declare_translator(options.architecture, [&](const char* name, Optimiser /*none*/) {
        return Scope::average_of(list_, name);
      })) {
  for (const Parameter& parameter : list_.all()) {
    if (parameter.role != Role::kKept) continue;
    averages_.push_back(parameter.tensor);
    averaged_weights_.push_back(source_of_average(list_, parameter.name));
  }
}

std::vector<Adam> StarGan::optimisers(const Adam& given) const {
  std::vector<Adam> all(kOptimisers, given);
  for (Adam& adam : all) adam.weight_decay = options_.loss.weight_decay;
  all[kMapping].learning_rate *= options_.f_lr_ratio;
  return all;
}

// Each pair takes latent styles and then those of the references.
std::vector<Update> StarGan::updates() const {
  return {{kDiscriminator}, {kDiscriminator}, {kGenerator, kMapping, kEncoder}, {kGenerator}};
}

void StarGan::finish_step(std::int64_t /*step*/) {
  at::_foreach_lerp_(averages_, averaged_weights_, 1 - options_.ema_decay);
}

at::Tensor StarGan::loss(Batch batch, const Context& context) {
  const ManualCasts casts(batch);
  const bool latent = context.update % 2 == 0;
  return (context.update < 2 ? discriminator_loss(batch, context, latent, casts.type)
                             : generator_loss(batch, context, latent, casts.type)) /
         context.examples;
}

at::Tensor StarGan::discriminator_loss(Batch batch, const Context& context, bool latent,
                                       at::ScalarType type) const {
  const at::Tensor sources = images_of(batch, kSource);
  const at::Tensor targets = stack_part(batch, kTargetDomain);
  at::Tensor fakes;
  {
    const WithoutAutograd no_gradients;
    const at::Tensor styles =
        latent ? trained_.mapping(stack_part(batch, kLatent), targets)
               : StyleEncoder(trained_.encoder, type, context)(images_of(batch, kReference), targets);
    fakes = Generator(trained_.generator, type, context)(sources, styles);
  }

  const Discriminator discriminator(discriminator_, type);
  const at::Tensor real =
      discriminator.real_loss(sources, stack_part(batch, kSourceDomain), options_.loss.lambda_reg);
  return real + at::softplus(discriminator.logits(fakes, targets, context)).sum();
}

at::Tensor StarGan::generator_loss(Batch batch, const Context& context, bool latent,
                                   at::ScalarType type) const {
  const Generator generator(trained_.generator, type, context);
  const StyleEncoder encoder(trained_.encoder, type, context);
  const at::Tensor targets = stack_part(batch, kTargetDomain);
  const auto style_of = [&](Part latents, Part references) {
    return latent ? trained_.mapping(stack_part(batch, latents), targets)
                  : encoder(images_of(batch, references), targets);
  };
  const at::Tensor code = generator.encode(images_of(batch, kSource));

  const double lambda_ds = options_.loss.lambda_ds_at(context.step);
  at::Tensor others;
  if (lambda_ds > 0) {
    const WithoutAutograd no_gradients;
    others = generator.decode(code, style_of(kSecondLatent, kSecondReference));
  }
  const at::Tensor styles = style_of(kLatent, kReference);
  const at::Tensor fakes = generator.decode(code, styles);
  const at::Tensor adversarial =
      at::softplus(-Discriminator(discriminator_, type).logits(fakes, targets, context)).sum();
  const at::Tensor total = adversarial + reconstruction_loss(generator, encoder, batch, fakes, styles);
  return lambda_ds > 0 ? total - lambda_ds * distance(fakes, others) : total;
}

at::Tensor StarGan::reconstruction_loss(const Generator& generator, const StyleEncoder& encoder, Batch batch,
                                        const at::Tensor& fakes, const at::Tensor& styles) const {
  const at::Tensor sources = images_of(batch, kSource);
  const at::Tensor style = distance(encoder(fakes, stack_part(batch, kTargetDomain)), styles);
  const at::Tensor cycle =
      distance(generator(fakes, encoder(sources, stack_part(batch, kSourceDomain))), sources);
  return options_.loss.lambda_sty * style + options_.loss.lambda_cyc * cycle;
}

at::Tensor StarGan::validation_loss(Batch batch, const Context& context) {
  const ManualCasts casts(batch);
  const Generator generator(averaged_.generator, casts.type, context);
  const StyleEncoder encoder(averaged_.encoder, casts.type, context);
  const at::Tensor styles = encoder(images_of(batch, kReference), stack_part(batch, kTargetDomain));
  return reconstruction_loss(generator, encoder, batch, generator(images_of(batch, kSource), styles), styles);
}

std::vector<Example> StarGan::sample(Batch batch, const Context& context) {
  const ManualCasts casts(batch);
  const Generator generator(averaged_.generator, casts.type, context);
  const StyleEncoder encoder(averaged_.encoder, casts.type, context);
  std::vector<Example> results(batch.size());
  const auto keep = [&](const at::Tensor& images) {
    const at::Tensor bytes = to_bytes(images);
    for (std::int64_t i = 0; i < std::ssize(results); ++i) results[i].push_back(bytes[i]);
  };

  const at::Tensor sources = images_of(batch, kSource);
  const at::Tensor targets = stack_part(batch, kTargetDomain);
  const at::Tensor code = generator.encode(sources);
  const at::Tensor fakes = generator.decode(code, encoder(images_of(batch, kReference), targets));
  keep(fakes);
  keep(generator(fakes, encoder(sources, stack_part(batch, kSourceDomain))));
  for (std::int64_t domain = 0; domain < std::min(options_.architecture.domains, kMostSampledDomains);
       ++domain) {
    keep(generator.decode(code,
                          averaged_.mapping(stack_part(batch, kLatent), at::full_like(targets, domain))));
  }
  return results;
}

}  // namespace rebatch::stargan
