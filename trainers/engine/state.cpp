#include "trainers/engine/state.h"

#include <ATen/ATen.h>

namespace rebatch {
namespace {

std::vector<StoredTensor> as_stored(const std::vector<Parameter>& named) {
  std::vector<StoredTensor> tensors;
  tensors.reserve(named.size());
  for (const Parameter& each : named) {
    tensors.push_back({each.name,
                       "F32",
                       each.tensor.sizes().vec(),
                       {static_cast<const char*>(each.tensor.data_ptr()), each.tensor.nbytes()}});
  }
  return tensors;
}

}  // namespace

TrainingState::TrainingState(Model& model, Device& device, const Adam& given, bool keeps_staging)
    : model_(model),
      parameters_(model.parameters()),
      updates_(model.updates()),
      layout_(parameters_, model.optimisers(given).size(), updates_) {
  std::int64_t state_size = layout_.size;
  std::int64_t rest = std::ssize(layout_.sections);
  for (const FlatLayout::Section& section : layout_.sections) {
    state_size += 2 * section.trained;
    rest += section.trained + section.statistics + kRiders + Optimiser::scratch_size(section.trained);
  }
  // One allocation, so that a refusal names the whole need.
  const at::Tensor all = device.allocate(state_size + rest);
  values_ = all.slice(0, 0, state_size);
  staging_ = device.staging(state_size, keeps_staging);

  std::int64_t taken = layout_.size;
  const auto take = [&](std::int64_t count) {
    return all.narrow(0, std::exchange(taken, taken + count), count);
  };
  std::vector<Optimiser::Buffers> buffers;
  for (const FlatLayout::Section& section : layout_.sections) {
    buffers.push_back({.weights = all.narrow(0, section.first, section.trained),
                       .first_moment = take(section.trained),
                       .second_moment = take(section.trained)});
  }
  for (const FlatLayout::Section& section : layout_.sections) {
    gradients_.push_back(take(section.trained + section.statistics + kRiders));
  }
  for (const Adam& adam : model.optimisers(given)) {
    const std::size_t place = optimisers_.size();
    buffers[place].gradient = gradients_[place].slice(0, 0, layout_.sections[place].trained);
    buffers[place].scratch = take(Optimiser::scratch_size(layout_.sections[place].trained));
    optimisers_.emplace_back(adam, buffers[place]);
  }
  norms_ = take(std::ssize(optimisers_));

  bind(values_);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    parameter.tensor.set_requires_grad(parameter.role == Role::kTrained);
    if (parameter.role == Role::kKept) continue;
    parameter.tensor.mutable_grad() =
        view_of(i, gradients_[parameter.optimiser], -layout_.sections[parameter.optimiser].first);
  }
}

at::Tensor TrainingState::view_of(std::size_t parameter, const at::Tensor& flat, std::int64_t shift) const {
  const at::Tensor& tensor = parameters_[parameter].tensor;
  return flat.narrow(0, layout_.offsets[parameter] + shift, tensor.numel()).view(tensor.sizes());
}

std::vector<Parameter> TrainingState::weights_in(const at::Tensor& flat) const {
  std::vector<Parameter> named;
  for (std::size_t i = 0; i < parameters_.size(); ++i)
    named.push_back({parameters_[i].name, view_of(i, flat)});
  return named;
}

std::vector<Parameter> TrainingState::whole_state(const at::Tensor& flat) const {
  std::vector<Parameter> named = weights_in(flat);
  for (Parameter& weight : named) weight.name.insert(0, kWeightsPrefix);
  for (const auto& [prefix, moment] : {std::pair{"adam.m.", &Optimiser::Buffers::first_moment},
                                       std::pair{"adam.v.", &Optimiser::Buffers::second_moment}}) {
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].role != Role::kTrained) continue;
      const Optimiser::Buffers& buffers = optimisers_[parameters_[i].optimiser].buffers();
      const std::int64_t shift = (buffers.*moment).storage_offset() - buffers.weights.storage_offset();
      named.push_back({prefix + parameters_[i].name, view_of(i, flat, shift)});
    }
  }
  return named;
}

void TrainingState::bind(const at::Tensor& flat) {
  for (std::size_t i = 0; i < parameters_.size(); ++i) parameters_[i].tensor.set_data(view_of(i, flat));
}

// Models draw their first weights on the CPU, so that they are the same on any device.
void TrainingState::initialise(std::uint64_t seed) {
  const at::NoGradGuard no_gradients;
  const at::Tensor weights = staging_.slice(0, 0, layout_.size).zero_();
  bind(weights);
  model_.initialise(seed);
  values_.slice(0, 0, layout_.size).copy_(weights);
  bind(values_);
}

bool TrainingState::moves(std::size_t update, const Parameter& parameter) const {
  return std::count(updates_[update].begin(), updates_[update].end(), parameter.optimiser) > 0;
}

void TrainingState::begin(std::size_t update) {
  for (const at::Tensor& gradient : gradients(update)) gradient.zero_();
  for (const Parameter& parameter : parameters_) {
    parameter.tensor.set_requires_grad(parameter.role == Role::kTrained && moves(update, parameter));
  }
}

std::vector<at::Tensor> TrainingState::gradients(std::size_t update) const {
  std::vector<at::Tensor> own;
  for (const std::size_t optimiser : updates_[update]) own.push_back(gradients_[optimiser]);
  return own;
}

at::Tensor TrainingState::riders(std::size_t update) const {
  return gradients_[updates_[update].back()].slice(0, -kRiders);
}

at::Tensor TrainingState::gradient_norms(std::size_t update) const {
  std::int64_t count = 0;
  for (const std::size_t optimiser : updates_[update])
    optimisers_[optimiser].write_gradient_norm(norms_[count++]);
  return norms_.slice(0, 0, count);
}

void TrainingState::move_statistics(std::size_t update) {
  std::vector<at::Tensor> statistics;
  std::vector<at::Scalar> kept;
  std::vector<at::Tensor> added;
  for (const Parameter& parameter : parameters_) {
    if (parameter.role != Role::kStatistic || !moves(update, parameter)) continue;
    statistics.push_back(parameter.tensor);
    kept.emplace_back(parameter.keep);
    added.push_back(parameter.tensor.grad());
  }
  if (statistics.empty()) return;
  at::_foreach_mul_(statistics, kept);
  at::_foreach_add_(statistics, added);
}

void TrainingState::apply(std::size_t update, const std::vector<double>& norms) {
  const at::NoGradGuard no_gradients;
  for (std::size_t i = 0; i < norms.size(); ++i) {
    const std::size_t optimiser = updates_[update][i];
    // An optimiser may move several times a step.
    std::int64_t count = 0;
    for (std::size_t other = 0; other < updates_.size(); ++other) {
      count += std::count(updates_[other].begin(), updates_[other].end(), optimiser) *
               (other <= update ? step_ + 1 : step_);
    }
    optimisers_[optimiser].move(count, step_ + 1, norms[i]);
  }
  move_statistics(update);
  if (update + 1 < updates_.size()) return;
  model_.finish_step(step_ + 1);
  ++step_;
}

std::vector<StoredTensor> TrainingState::staged_weights() const { return as_stored(weights_in(staging_)); }

std::vector<StoredTensor> TrainingState::staged_state() const { return as_stored(whole_state(staging_)); }

}  // namespace rebatch
