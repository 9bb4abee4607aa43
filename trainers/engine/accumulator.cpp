#include "trainers/engine/accumulator.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace rebatch {

// Each rank sums the statistics exactly once, be it before its passes, inside its only one, or after that has
// failed. So ranks need not agree on the way. If one fails the sum is wrong, but then all start over.
std::optional<Miss> Accumulator::accumulate(const Share& share, std::int64_t micro) {
  last_tries_ = 0;
  statistics_due_ = parts_.statistics.defined();
  const bool sums_in_pass = parts_.model.sums_statistics_in_loss() && share.size() > 0 &&
                            share.size() <= micro && !parts_.model.extent(share.batch({0, share.size()}));
  std::optional<Miss> miss;
  if (statistics_due_ && !sums_in_pass) {
    miss = sweep(Work::kStatistics, share, micro);
    sum_statistics();
  }
  if (!miss) miss = sweep(Work::kGradient, share, micro);
  sum_statistics();
  return miss;
}

void Accumulator::sum_statistics() {
  if (std::exchange(statistics_due_, false)) parts_.team.sum(parts_.statistics);
}

// A failed pass may have added part of its result, so the sweep starts over.
std::optional<Miss> Accumulator::sweep(Work work, const Share& share, std::int64_t micro) {
  start_over(work);
  for (std::int64_t done = 0; done < share.size();) {
    const Pass pass = plan_pass(work, share, done, micro);
    const PassResult result = run(work, share, pass);
    if (result.fitted) {
      done += pass.examples.count;
      ++counts_.passes;
      counts_.recomputed += pass.recompute ? 1 : 0;
      continue;
    }
    if (pass.examples.count <= parts_.job.group) {
      after_one_group_failed(work, share, pass, result.need);
    } else if (pass.extent) {
      packer_.failed(*pass.extent);
    } else {
      return Miss{pass.examples.count, result.need};
    }
    start_over(work);
    done = 0;
  }
  return std::nullopt;
}

void Accumulator::start_over(Work work) {
  counts_ = {};
  if (work == Work::kStatistics) {
    parts_.statistics.zero_();
  } else {
    parts_.state.begin(update_);
  }
}

Accumulator::Pass Accumulator::plan_pass(Work work, const Share& share, std::int64_t first,
                                         std::int64_t micro) const {
  const std::int64_t group = parts_.job.group;
  const std::int64_t most = micro_batches(share.size() - first, group, micro).front().count;
  const auto examples_of = [&](std::int64_t groups) { return Slice{first, std::min(groups * group, most)}; };
  const auto extent_of = [&](std::int64_t groups) {
    return parts_.model.extent(share.batch(examples_of(groups)));
  };

  std::int64_t groups = (most + group - 1) / group;
  if (extent_of(1)) {
    groups = packer_.groups_to_take(
        groups, [&](std::int64_t count) { return extent_of(count).value(); },
        parts_.job.guard ? parts_.device.budget() : std::numeric_limits<Bytes>::max());
  }
  Pass pass{examples_of(groups), extent_of(groups), false};
  pass.recompute = work == Work::kGradient && (parts_.recompute == Recompute::kAlways ||
                                               (groups == 1 && pass.size() >= without_recomputing_.height()));
  return pass;
}

PassResult Accumulator::run(Work work, const Share& share, const Pass& pass) {
  Context context{share.global_examples,
                  parts_.job.group,
                  std::span(share.draws).subspan(pass.examples.first, pass.examples.count),
                  share.step,
                  update_,
                  statistics_due_ ? at::Tensor() : parts_.statistics,
                  pass.recompute};
  if (work == Work::kGradient && statistics_due_) {
    context.sum_statistics = [this](const at::Tensor& own) {
      if (statistics_due_) parts_.statistics.copy_(own.detach());
      sum_statistics();
      return parts_.statistics;
    };
  }
  const at::AutoGradMode gradients(work == Work::kGradient);
  const PassResult result = parts_.passes.run(
      share.batch(pass.examples),
      [&](Batch batch) {
        return work == Work::kGradient ? parts_.model.loss(batch, context)
                                       : parts_.model.statistics(batch, context);
      },
      [&](const at::Tensor& part) {
        if (part.requires_grad()) part.backward();
        (work == Work::kGradient ? parts_.state.riders(update_)[kLoss] : parts_.statistics)
            .add_(part.detach());
      });
  record(work, pass, result);
  return result;
}

// Sizes are chosen for ordinary passes, so one that needs less says nothing by fitting.
void Accumulator::record(Work work, const Pass& pass, const PassResult& result) {
  if (!result.fitted) {
    if (!pass.extent) sizer_.failed(pass.examples.count, result.need);
  } else if (work == Work::kGradient && (!pass.recompute || parts_.recompute == Recompute::kAlways)) {
    sizer_.fitted(pass.examples.count, result.need);
    if (pass.extent) packer_.fitted(*pass.extent, result.need);
  }
}

void Accumulator::after_one_group_failed(Work work, const Share& share, const Pass& pass, Bytes need) {
  const char* what = parts_.job.group == 1 ? "one example" : "one batch.group";
  if (work == Work::kStatistics || pass.recompute || parts_.recompute == Recompute::kNever) {
    parts_.passes.wait_or_give_up(
        ++last_tries_, what, need,
        fmt::format(
            "use shorter examples (such as data.segment), {}train.precision = \"bf16\" or a smaller model",
            parts_.job.group == 1 ? "" : "a smaller batch.group, "));
    return;
  }
  without_recomputing_.lower(pass.size());
  if (std::exchange(told_of_recomputing_, true)) return;
  parts_.channel.note(fmt::format(
      "{} did not fit on rank {} in step {}; recomputing activations wherever that happens, which "
      "is slower and gives the same result",
      what, parts_.team.placement().rank, share.step));
}

std::int64_t Accumulator::smaller_after(const Miss& miss, const Share& share, int failures) {
  while (const auto size = sizer_.probe(miss.micro, parts_.device.budget())) {
    run(Work::kGradient, share, {{0, *size}, std::nullopt, parts_.recompute == Recompute::kAlways});
  }
  parts_.device.measure();
  return sizer_.shrunk(miss.micro, parts_.device.budget(), failures);
}

std::int64_t Accumulator::larger_than(std::int64_t micro) const {
  const bool cramped = std::isfinite(without_recomputing_.height());
  return parts_.job.guard && !cramped ? sizer_.grown(micro, parts_.device.budget()) : micro;
}

void Accumulator::stepped() {
  sizer_.stepped();
  packer_.stepped();
  without_recomputing_.stepped();
}

}  // namespace rebatch
