#include "trainers/engine/stepper.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <numeric>

namespace rebatch {

double Gradient::squared_norm() const {
  return std::inner_product(norms.begin(), norms.end(), norms.begin(), 0.0);
}

Stepper::Stepper(Model& model, TrainingState& state, Team& team, Device& device, Passes& passes,
                 Channel& channel, const Job& job, const protocol::Assignment& assignment)
    : state_(state),
      team_(team),
      device_(device),
      channel_(channel),
      plan_{job.global_batch, job.group, team.placement().world},
      micro_(plan_.within(assignment.micro_batch)),
      on_host_(device.transfer_buffer((TrainingState::kRiders + state.optimisers()) * Bytes{sizeof(float)})
                   .view(at::kFloat)) {
  Accumulator::Parts parts{model,  state,   team, device,
                           passes, channel, job,  assignment.recompute ? Recompute::kAlways : job.recompute};
  if (model.statistics_size() > 0) parts.statistics = device.allocate(model.statistics_size());
  for (std::size_t update = 0; update < state.updates(); ++update) {
    accumulators_.emplace_back(parts, update, Sizer(plan_, assignment.micro_ceiling));
  }
}

Gradient Stepper::compute(const Share& share, std::size_t update, const std::function<Requests()>& requests) {
  Accumulator& accumulator = accumulators_[update];
  for (int failures = 0;;) {
    const std::optional<Miss> miss = accumulator.accumulate(share, micro_);
    device_.measure();
    const std::int64_t proposal = miss ? micro_ : proposal_after(share, update);

    const Requests asked = requests();
    Riders riders{};
    riders[kFailed] = static_cast<float>(miss.has_value());
    riders[kCramped] = static_cast<float>(proposal <= micro_);
    riders[kStop] = static_cast<float>(asked.stop);
    riders[kCheckpoint] = static_cast<float>(asked.checkpoint);
    riders[kSnapshot] = static_cast<float>(asked.snapshot);
    riders[kPasses] = static_cast<float>(accumulator.counts().passes);
    riders[kRecomputed] = static_cast<float>(accumulator.counts().recomputed);
    std::vector<double> norms = reduce(update, riders);

    if (riders[kFailed] > 0) {
      ++failures;
      resize(miss ? accumulator.smaller_after(*miss, share, failures) : micro_, update, miss);
      continue;
    }
    Gradient gradient{riders[kLoss],
                      std::move(norms),
                      micro_,
                      {std::llround(riders[kPasses]), std::llround(riders[kRecomputed])},
                      {riders[kStop] > 0, riders[kCheckpoint] > 0, riders[kSnapshot] > 0}};
    accumulator.stepped();
    if (riders[kCramped] == 0) resize(proposal, update, std::nullopt);
    return gradient;
  }
}

// The size grows only between steps, and only as far as every update allows.
std::int64_t Stepper::proposal_after(const Share& share, std::size_t update) const {
  if (update + 1 < accumulators_.size()) return micro_;
  std::int64_t proposal = plan_.share();
  // A rank with no examples has no say.
  if (share.size() == 0) return proposal;
  for (const Accumulator& accumulator : accumulators_)
    proposal = std::min(proposal, accumulator.larger_than(micro_));
  return proposal;
}

// The update's one wait for the device.
std::vector<double> Stepper::reduce(std::size_t update, Riders& riders) {
  const at::Tensor own_riders = on_host_.slice(0, 0, TrainingState::kRiders);
  std::copy(riders.begin(), riders.end(), own_riders.data_ptr<float>());
  state_.riders(update).slice(0, kFailed).copy_(own_riders.slice(0, kFailed), /*non_blocking=*/true);
  for (const at::Tensor& gradient : state_.gradients(update)) team_.sum(gradient);
  const at::Tensor norms = state_.gradient_norms(update);
  const at::Tensor own_norms = on_host_.narrow(0, TrainingState::kRiders, norms.numel());
  own_norms.copy_(norms, /*non_blocking=*/true);
  own_riders.copy_(state_.riders(update), /*non_blocking=*/true);
  team_.wait();
  std::copy_n(own_riders.data_ptr<float>(), riders.size(), riders.begin());
  return {own_norms.data_ptr<float>(), own_norms.data_ptr<float>() + own_norms.numel()};
}

void Stepper::resize(std::int64_t proposal, std::size_t update, const std::optional<Miss>& miss) {
  const std::int64_t from = std::exchange(micro_, team_.min(proposal));
  if (micro_ == from) return;
  for (Accumulator& accumulator : accumulators_) accumulator.sizer().resized(from, micro_);
  // The first rank that chose this size knows why.
  const Placement& placement = team_.placement();
  if (team_.min(proposal == micro_ ? placement.rank : placement.world) != placement.rank) return;
  protocol::Resized resized{from, micro_, "", "memory is free again"};
  if (miss) {
    resized.cause = cause_name(device_.oom_cause());
    resized.reason =
        fmt::format("an allocation failed on rank {} in step {}", placement.rank, state_.step() + 1);
    if (accumulators_.size() > 1) resized.reason += fmt::format(", update {}", update + 1);
    if (const Bytes need = accumulators_[update].sizer().predicted(miss->micro); need > device_.budget()) {
      resized.reason += fmt::format(" ({} examples need about {}, and {} is left for them)", miss->micro,
                                    format_size(need), format_size(device_.budget()));
    }
  }
  channel_.send(resized);
}

}  // namespace rebatch
