#include "launcher/report/timeline.h"

#include "common/cause.h"

namespace rebatch {
namespace {

// Returns whether the event has it.
bool add_memory(Timeline::Memory& memory, MemoryUse& peak, double now, std::optional<Bytes> held,
                std::optional<Bytes> limit) {
  if (!held) return false;
  memory.held.add(now, static_cast<double>(*held));
  if (limit > 0) memory.limit.add(now, static_cast<double>(*limit));
  peak = {std::max(peak.held, *held), limit.value_or(0)};
  return true;
}

}  // namespace

void Timeline::take(const event::Record& record) {
  if (record.as<event::Snapshot>() != nullptr) return;
  advance_clock(record);
  if (const auto* step = record.as<event::Step>()) return take_step(*step);

  faults.take(record, now);
  if (const auto* usage = record.as<event::Usage>()) {
    take_usage(*usage);
  } else if (const auto* attempt = record.as<event::Attempt>()) {
    take_attempt(*attempt);
  } else if (const auto* ready = record.as<event::Ready>()) {
    note_standstill();
    setup = ready->setup;
    need.on_gpu = ready->on_gpu();
  } else if (const auto* resize = record.as<event::Resize>()) {
    need.micro_batch = resize->micro_batch;
    micro_batch.add(now, static_cast<double>(need.micro_batch));
    forget_peaks();
    usage_spans_resize_ = true;
    if (!resize->cause) take_note(resize->text);
  } else if (const auto* validation = record.as<event::Validation>()) {
    if (validation->valid_loss) valid_loss.add(now, *validation->valid_loss);
  } else if (const auto* death = record.as<event::Death>()) {
    note_standstill();
    if (const auto cause = parse_cause(death->cause); cause && is_oom(*cause)) need.ran_out = death->cause;
  } else if (record.as<event::Launch>() != nullptr) {
    note_standstill();
  } else if (const auto* note = record.as<event::Note>()) {
    take_note(note->text);
  }
}

void Timeline::advance_clock(const event::Record& record) {
  constexpr double kFarFuture = 1e11;
  constexpr std::size_t kMostRelaunches = 300;
  const auto time = record.time;
  if (!(time > 0 && time < kFarFuture)) return;
  // The next launch's node may have a clock that is behind.
  const double passed = std::max(*time - unix_time_.value_or(*time), 0.0);
  const bool relaunch = std::exchange(unix_time_, time) && record.as<event::Launch>() != nullptr;
  (relaunch ? seconds_between_launches : now) += passed;
  if (relaunch && relaunches.size() < kMostRelaunches) relaunches.push_back(now);
}

void Timeline::take_step(const event::Step& step) {
  faults.reach(0, step.step, now);
  steps.add(now, static_cast<double>(step.step));
  if (step.loss) loss.add(now, *step.loss);
  if (step.examples && step.seconds > 0) {
    throughput.add(now, static_cast<double>(*step.examples) / *step.seconds, *step.seconds);
    counts_examples = true;
  }
  if (step.recomputed > 0 || !recomputed.empty()) {
    const auto passes = static_cast<double>(step.passes);
    recomputed.add(now, 100 * static_cast<double>(step.recomputed) / passes, passes);
    need.recomputed = need.recomputed || step.recomputed > 0;
  }
  add_memory(rank_memory, need.rank, now, step.memory, step.memory_limit);
}

void Timeline::take_usage(const event::Usage& usage) {
  MemoryUse of_the_size_before;
  add_memory(host_memory, std::exchange(usage_spans_resize_, false) ? of_the_size_before : need.host, now,
             usage.host_memory, usage.host_limit);
  if (add_memory(rank_memory, need.rank, now, usage.gpu_memory, usage.gpu_limit)) need.on_gpu = true;

  // A script's figures are repeated until it prints new ones.
  const auto step = usage.at_step;
  const bool moved = step && (!printed_ || *step != printed_->step);
  const auto value = usage.loss;
  if (value && (std::exchange(printed_loss_, value) != value || moved)) loss.add(now, *value);
  if (!moved) return;
  steps.add(now, static_cast<double>(*step));
  if (printed_ && *step > printed_->step && now > printed_->time) {
    const double seconds = now - printed_->time;
    throughput.add(now, static_cast<double>(*step - printed_->step) / seconds, seconds);
  }
  if (!printed_) note_standstill();
  printed_ = {now, *step};
}

void Timeline::take_attempt(const event::Attempt& attempt) {
  const std::int64_t micro = attempt.sizes.micro;
  const std::int64_t world = attempt.world_size;
  const std::int64_t nodes = std::max<std::int64_t>(std::ssize(attempt.nodes), 1);
  if (micro_batch.empty()) first_sizes = {micro, micro, attempt.sizes.eval, attempt.sizes.workers};
  if (micro != need.micro_batch || world != need.world_size || !need.ran_out.empty()) forget_peaks();
  need.micro_batch = micro;
  need.world_size = world;
  need.ranks_per_node = (world + nodes - 1) / nodes;
  micro_batch.add(now, static_cast<double>(micro));
  printed_.reset();
  usage_spans_resize_ = false;
}

void Timeline::take_note(std::string_view text) {
  constexpr std::size_t kKept = 50;
  constexpr std::size_t kLongest = 2048;
  if (!text.empty()) notes.push_back({now, std::string(text.substr(0, kLongest))});
  if (notes.size() > kKept) notes.pop_front();
}

// Otherwise the curve would run straight across the time in which no worker did.
void Timeline::note_standstill() {
  if (!throughput.empty()) throughput.add(now, 0, /*weight=*/1e-9);
}

void Timeline::forget_peaks() {
  need.recomputed = false;
  need.host.held = need.rank.held = 0;
  need.ran_out.clear();
}

}  // namespace rebatch
