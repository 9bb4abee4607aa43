#include "trainers/nn/batch_norm.h"

#include <ATen/ATen.h>

#include <cmath>

#include "trainers/kernels/gradient.h"
#include "trainers/nn/backward.h"
#include "trainers/nn/normalise.h"

namespace rebatch {
namespace {

void add_to_statistics(at::TensorList statistics, at::TensorList values, double weight) {
  if (is_recomputing()) return;
  Tensors sums;
  for (const at::Tensor& statistic : statistics) sums.push_back(kernels::gradient_of(statistic));
  at::_foreach_add_(sums, values, weight);
}

}  // namespace

BatchNorm::BatchNorm(ParameterList& list, const std::string& prefix, std::int64_t channels,
                     const BatchNormOptions& options)
    : options_(options) {
  const Use trained{.optimiser = options.optimiser};
  const Use running{Role::kStatistic, options.optimiser, std::pow(options.decay, options.uses)};
  weight_ = list.add(prefix + options.names.weight, {channels}, options.weight, trained);
  bias_ = list.add(prefix + options.names.bias, {channels}, init::constant(0), trained);
  mean_ = list.add(prefix + options.names.mean, {channels}, init::constant(0), running);
  variance_ = list.add(prefix + options.names.variance, {channels}, init::constant(1), running);
  if (options.names.counter.empty()) return;
  counter_ = list.add(prefix + options.names.counter, {}, init::constant(0),
                      {Role::kStatistic, options.optimiser, 1});
}

at::Tensor BatchNorm::forward(const at::Tensor& input, const Context& context, int use,
                              at::IntArrayRef lengths) const {
  if (!context.training() && lengths.empty()) return normalise(input, context, use);
  Tensors groups = input.size(0) <= context.group ? Tensors{input} : input.split(context.group);
  TORCH_CHECK(lengths.empty() || lengths.size() == groups.size(),
              "BatchNorm takes one length for each group");
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const std::int64_t padding = lengths.empty() ? 0 : input.size(-1) - lengths[i];
    groups[i] =
        padding == 0
            ? normalise(groups[i], context, use)
            : at::constant_pad_nd(normalise(groups[i].narrow(-1, 0, lengths[i]), context, use), {0, padding});
  }
  count_use(context);
  return groups.size() == 1 ? groups.front() : at::cat(groups);
}

at::Tensor BatchNorm::rectified(const at::Tensor& images, const Context& context, double slope, int use,
                                const at::Tensor& bias) const {
  if (!context.training()) {
    at::Tensor result = at::batch_norm(images, weight_, bias_, bias.defined() ? mean_ - bias.detach() : mean_,
                                       variance_, false, 0, options_.epsilon, true);
    return at::leaky_relu_(result, slope);
  }
  const auto of_groups = [&](const at::Tensor& part) {
    const std::int64_t group = std::min(context.group, part.size(0));
    const at::Tensor moments = at::zeros({2, part.size(0) / group, part.size(1)}, mean_.options());
    at::Tensor result = normalise_and_rectify(part, group, weight_, bias_, options_.epsilon, slope, moments);
    const at::Tensor sums = moments.sum(1);
    if (bias.defined()) sums[0].add_(bias.detach(), moments.size(1));
    record(sums, group, group * part.size(2) * part.size(3), context, use);
    return result;
  };
  count_use(context);
  const std::int64_t whole = images.size(0) / context.group * context.group;
  if (whole == 0 || whole == images.size(0)) return of_groups(images);
  return at::cat({of_groups(images.slice(0, 0, whole)), of_groups(images.slice(0, whole))});
}

void BatchNorm::count_use(const Context& context) const {
  // One micro-batch alone counts the use: shares would not add up to a whole number.
  const auto is_first = [](const Draw& draw) { return draw.position == 0; };
  if (counter_.defined() && context.training() &&
      std::any_of(context.draws.begin(), context.draws.end(), is_first)) {
    add_to_statistics({counter_}, {at::ones_like(counter_)}, 1);
  }
}

void BatchNorm::record(const at::Tensor& moments, std::int64_t examples, std::int64_t values,
                       const Context& context, int use) const {
  const double weight = (1 - options_.decay) * std::pow(options_.decay, options_.uses - 1 - use) *
                        static_cast<double>(examples) / static_cast<double>(context.examples);
  // One value has no unbiased variance.
  if (values == 1) return add_to_statistics({mean_}, {moments[0]}, weight);
  add_to_statistics({mean_, variance_}, moments.unbind(), weight);
}

at::Tensor BatchNorm::normalise(const at::Tensor& group, const Context& context, int use) const {
  if (!context.training()) {
    return at::batch_norm(group, weight_, bias_, mean_, variance_, false, 0, options_.epsilon, true);
  }
  // At a momentum of 1 these come back as the group's own mean and unbiased variance.
  const at::Tensor moments = at::zeros({2, group.size(1)}, mean_.options());
  at::Tensor result =
      at::batch_norm(group, weight_, bias_, moments[0], moments[1], true, 1, options_.epsilon, true);
  record(moments, group.size(0), group.numel() / group.size(1), context, use);
  return result;
}

}  // namespace rebatch
