#include "trainers/models/stargan/layers.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace rebatch::stargan {
namespace {

constexpr std::string_view kAverageMark = "_ema";

}  // namespace

at::Tensor Layer::linear(const at::Tensor& input) const { return at::linear(input, weight.flatten(1), bias); }

Convolution Layer::convolution(at::ScalarType type) const {
  if (!weight.defined()) return {};
  return {weight, bias, {.padding = weight.size(-1) / 2}, type};
}

Scope::Scope(ParameterList& list, const std::string& name, std::size_t optimiser)
    : list_(list), name_(name), use_{.optimiser = optimiser} {}

Scope Scope::average_of(ParameterList& list, const std::string& name) {
  Scope scope(list, name + std::string(kAverageMark), 0);
  scope.use_.role = Role::kKept;
  return scope;
}

Layer Scope::linear(const std::string& key, std::int64_t inputs, std::int64_t outputs) const {
  return {declare_weight(key, {outputs, inputs}), declare(key + ".bias", {outputs}, init::constant(0))};
}

Layer Scope::convolution(const std::string& key, std::int64_t inputs, std::int64_t outputs,
                         std::int64_t side) const {
  return {declare_weight(key, {outputs, inputs, side, side}),
          declare(key + ".bias", {outputs}, init::constant(0))};
}

Layer Scope::shortcut(const std::string& key, std::int64_t inputs, std::int64_t outputs) const {
  return inputs == outputs ? Layer{} : Layer{declare_weight(key, {outputs, inputs, 1, 1})};
}

Layer Scope::norm(const std::string& key, std::int64_t channels) const {
  return {declare(key + ".weight", {channels}, init::constant(1)),
          declare(key + ".bias", {channels}, init::constant(0))};
}

at::Tensor Scope::declare(const std::string& key, at::IntArrayRef shape, Initialiser initialiser) const {
  const std::string name = name_ + "." + key;
  if (use_.role == Role::kKept) initialiser = init::copy_of(source_of_average(list_, name));
  return list_.add(name, shape, std::move(initialiser), use_);
}

at::Tensor Scope::declare_weight(const std::string& key, at::IntArrayRef shape) const {
  return declare(key + ".weight", shape,
                 init::normal(std::sqrt(2.0 / c10::multiply_integers(shape.slice(1)))));
}

at::Tensor source_of_average(const ParameterList& list, const std::string& average) {
  const std::string name = std::string(average).erase(average.find(kAverageMark), kAverageMark.size());
  return std::ranges::find(list.all(), name, &Parameter::name)->tensor;
}

double growth_after(std::size_t blocks) { return std::pow(std::numbers::sqrt2, blocks); }

at::Tensor pick_domain(const at::Tensor& all, const at::Tensor& domains) {
  if (all.dim() == 2) return all.gather(1, domains.unsqueeze(1)).squeeze(1);
  return all.gather(1, domains.view({-1, 1, 1}).expand({-1, 1, all.size(2)})).squeeze(1);
}

}  // namespace rebatch::stargan
