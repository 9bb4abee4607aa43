#include "trainers/nn/normalise.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "trainers/kernels/norm.h"
#include "trainers/kernels/support.h"

namespace rebatch {
namespace {

using torch::autograd::variable_list;

// One call, and its node in the graph. Scales, shifts and their gradients are contiguous [groups * channels].
class Normalisation : public torch::autograd::Node {
 public:
  Normalisation(std::int64_t groups, double epsilon, double slope)
      : groups_(groups), epsilon_(epsilon), slope_(slope) {}

  at::Tensor run(const at::Tensor& images, const at::Tensor& scale, const at::Tensor& shift,
                 const at::Tensor& moments) {
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    shared_ = scale.numel() < groups_ * images.size(1);
    if (!shared_) return forward(images, scale.contiguous(), shift.contiguous(), moments);
    const variable_list both =
        at::cat({scale.expand({groups_, -1}), shift.expand({groups_, -1})}).view({2, -1}).unbind();
    return forward(images, both[0], both[1], moments);
  }

  void release_variables() override { kept_.clear(); }

 protected:
  virtual at::Tensor forward(const at::Tensor& images, const at::Tensor& scale, const at::Tensor& shift,
                             const at::Tensor& moments) = 0;
  virtual variable_list backward(const at::Tensor& gradient) const = 0;

  std::int64_t groups_;
  double epsilon_;
  double slope_;
  variable_list kept_;

 private:
  variable_list apply(variable_list&& gradients) final {
    TORCH_CHECK(!kept_.empty() && !at::GradMode::is_enabled(),
                "a normalisation has no second derivative, and a second backward needs the graph kept");
    if (!gradients[0].defined()) return variable_list(3);
    const at::AutoDispatchBelowADInplaceOrView no_graph;
    variable_list results = backward(gradients[0]);
    if (!shared_ || !results[1].defined()) return results;
    // Autograd sums these over the groups.
    return {results[0], results[1].view({groups_, -1}), results[2].view({groups_, -1})};
  }

  bool shared_ = false;  // the groups have one scale and shift
};

// It keeps only the input for backward.
class ByCpuKernels final : public Normalisation {
 public:
  using Normalisation::Normalisation;

  at::Tensor forward(const at::Tensor& images, const at::Tensor& scale, const at::Tensor& shift,
                     const at::Tensor& moments) override {
    const at::Tensor pixels = pixels_by_group(images);
    const auto [mean, variance] = kernels::channel_moments(pixels);
    if (moments.defined()) {
      const double values = pixels.size(1);
      moments.copy_(at::stack({mean, variance * (values / (values - 1))}));
    }
    const at::Tensor precision = (variance + epsilon_).rsqrt();
    kept_ = {pixels, mean, precision * scale.view_as(mean), shift.view_as(mean), precision};
    return as_images(kernels::apply_norm(pixels, plan()), images);
  }

 private:
  variable_list backward(const at::Tensor& gradient) const override {
    const auto [of_pixels, of_scale, of_shift] =
        kernels::norm_backward(pixels_by_group(gradient), kept_[0], plan(), kept_[4]);
    return {as_images(of_pixels, gradient), of_scale.flatten(), of_shift.flatten()};
  }

  kernels::NormPlan plan() const { return {kept_[1], kept_[2], kept_[3], static_cast<float>(slope_)}; }

  // [groups, pixels, channels], without a copy if the channels are last.
  at::Tensor pixels_by_group(const at::Tensor& images) const {
    return images.permute({0, 2, 3, 1}).contiguous().view({groups_, -1, images.size(1)});
  }

  static at::Tensor as_images(const at::Tensor& pixels, const at::Tensor& like) {
    return pixels.view({like.size(0), like.size(2), like.size(3), like.size(1)}).permute({0, 3, 1, 2});
  }
};

// With the groups side by side as further channels, one call of ATen's batch norm serves them all.
class ByAten final : public Normalisation {
 public:
  using Normalisation::Normalisation;

  at::Tensor forward(const at::Tensor& images, const at::Tensor& scale, const at::Tensor& shift,
                     const at::Tensor& moments) override {
    const at::Tensor pixels = side_by_side(images).contiguous();
    const auto moment = [&](std::int64_t i) {
      return moments.defined() ? moments[i].view(-1) : at::Tensor();
    };
    // At a momentum of 1 the running statistics become this call's own.
    const auto [normalised, mean, precision] =
        at::native_batch_norm(as_rows(pixels), scale, shift, moment(0), moment(1), true, 1, epsilon_);
    at::Tensor output = empty_images(images);
    at::Tensor output_pixels = side_by_side(output);
    at::leaky_relu_out(output_pixels, normalised.view(pixels.sizes()), slope_);
    kept_ = {pixels, output_pixels, scale, mean, precision};
    return output;
  }

 private:
  variable_list backward(const at::Tensor& gradient) const override {
    const at::Tensor& pixels = kept_[0];
    at::Tensor of_normalised = at::empty_like(pixels);
    at::leaky_relu_backward_out(of_normalised, side_by_side(gradient), kept_[1], slope_, true);
    const bool affine = task_should_compute_output(1) || task_should_compute_output(2);
    const auto [of_pixels, of_scale, of_shift] =
        at::native_batch_norm_backward(as_rows(of_normalised), as_rows(pixels), kept_[2], {}, {}, kept_[3],
                                       kept_[4], true, epsilon_, {true, affine, affine});
    // Its values are spent, and it has the right size.
    const at::Tensor of_images =
        of_normalised.as_strided(gradient.sizes(), c10::get_channels_last_strides_2d(gradient.sizes()));
    side_by_side(of_images).copy_(of_pixels.view(pixels.sizes()));
    return {of_images, of_scale, of_shift};
  }

  // A view as [examples of a group, height, width, groups, channels].
  at::Tensor side_by_side(const at::Tensor& images) const {
    const std::int64_t group = images.size(0) / groups_;
    return images.as_strided(
        {group, images.size(2), images.size(3), groups_, images.size(1)},
        {images.stride(0), images.stride(2), images.stride(3), group * images.stride(0), images.stride(1)});
  }

  at::Tensor as_rows(const at::Tensor& pixels) const { return pixels.view({-1, groups_ * pixels.size(4)}); }

  static at::Tensor empty_images(const at::Tensor& like) {
    return at::empty(like.sizes(), like.options(), at::MemoryFormat::ChannelsLast);
  }
};

}  // namespace

at::Tensor normalise_and_rectify(const at::Tensor& images, std::int64_t group, const at::Tensor& scale,
                                 const at::Tensor& shift, double epsilon, double slope,
                                 const at::Tensor& moments) {
  TORCH_CHECK(images.size(0) % group == 0, "normalise_and_rectify takes whole groups");
  const std::int64_t groups = images.size(0) / group;
  const std::shared_ptr<Normalisation> call(
      kernels::serves(images) ? static_cast<Normalisation*>(new ByCpuKernels(groups, epsilon, slope))
                              : new ByAten(groups, epsilon, slope),
      torch::autograd::deleteNode);
  at::Tensor output = call->run(images, scale, shift, moments);
  if (torch::autograd::compute_requires_grad(images, scale, shift)) {
    call->set_next_edges(torch::autograd::collect_next_edges(images, scale, shift));
    torch::autograd::set_history(output, call);
  }
  return output;
}

}  // namespace rebatch
