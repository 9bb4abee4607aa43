// A model of a step's time on an H100, with two clocks. The host spends a fixed time on each launch. An
// operator takes the GPU the longest of its products, its bytes and a fixed time for each kernel.
#include <cstdio>
#include <map>
#include <mutex>

#include "tests/gpu/simulator/operators/operators.h"

namespace rebatch::simulator {
namespace {

constexpr double kLaunchSeconds = 5e-6, kKernelSeconds = 2e-6, kBytesASecond = 2.4e12;

struct Timeline {
  std::mutex mutex;
  double host = 0, gpu = 0;
  std::map<std::string, ModelledOperator> operators;

  void wait() { host = std::max(host, gpu) + kLaunchSeconds; }

  void add(const ModelledOperator& call) {
    gpu = std::max(gpu, host + kLaunchSeconds) + call.seconds;
    host += call.launches * kLaunchSeconds;
    gpu = std::max(gpu, host);
    if (call.waits > 0) wait();
    ModelledOperator& sum = operators[call.name];
    sum = {call.name,
           sum.calls + 1,
           sum.launches + call.launches,
           sum.waits + call.waits,
           sum.bytes + call.bytes,
           sum.flops + call.flops,
           sum.seconds + call.seconds};
  }
};
Timeline& timeline = *new Timeline;

thread_local const char* outermost_operator = nullptr;

double bytes_of(const c10::IValue& value) {
  double bytes = 0;
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    if (!tensor.is_cuda() || tensor.layout() != at::kStrided || tensor.is_nested()) return;
    double size = tensor.element_size();
    for (int axis = 0; axis < tensor.dim(); ++axis) size *= tensor.stride(axis) == 0 ? 1 : tensor.size(axis);
    bytes += size;
  });
  return bytes;
}

double bytes_read(const Intercepted& call, std::string_view name) {
  const bool skips_first =
      name == "copy_" || name == "fill_" || name == "zero_" || name == "index_select" || name == "gather";
  double bytes = 0;
  for (std::size_t index = skips_first ? 1 : 0; index < call.arguments().size(); ++index) {
    if (!call.schema().arguments()[index].is_out()) bytes += bytes_of(call.arguments()[index]);
  }
  return bytes;
}

// For what an operator writes without returning it, or reads twice.
double traffic_factor(std::string_view name) {
  if (name == "_fused_adam_") return 7.0 / 4;
  if (name.starts_with("_foreach") && name.ends_with('_')) return 1.5;
  return name.find("batch_norm") != std::string_view::npos ? 1.6 : 1;
}

void print_table(const ModelledStep& step) {
  std::fprintf(stderr, "[model] %.1f ms, of which the GPU works %.1f\n", step.seconds * 1e3,
               step.gpu_seconds * 1e3);
  for (const ModelledOperator& row : step.operators) {
    std::fprintf(stderr, "[model] %-62s calls %6ld launches %6ld waits %3ld GB %7.2f GFLOP %7.0f ms %7.2f\n",
                 row.name.c_str(), row.calls, row.launches, row.waits, row.bytes / 1e9, row.flops / 1e9,
                 row.seconds * 1e3);
  }
}

ModelledStep end_modelled_step() {
  const std::lock_guard lock(timeline.mutex);
  ModelledStep step{std::max(std::exchange(timeline.host, 0), std::exchange(timeline.gpu, 0))};
  for (const auto& [name, row] : std::exchange(timeline.operators, {})) {
    step.gpu_seconds += row.seconds;
    step.operators.push_back(row);
  }
  const auto cost = [](const ModelledOperator& row) {
    return std::max(row.seconds, row.launches * kLaunchSeconds);
  };
  std::sort(step.operators.begin(), step.operators.end(),
            [&](auto& a, auto& b) { return cost(a) > cost(b); });
  static std::int64_t steps = 0;
  if (++steps == number_setting("FAKE_TRACE")) print_table(step);
  return step;
}

}  // namespace

void start_time_model() {
  hooks().end_step = end_modelled_step;
  hooks().waited = [] {
    if (outermost_operator != nullptr) return;  // which adds its own waits
    const std::lock_guard lock(timeline.mutex);
    timeline.wait();
  };
}

void run_with_time_model(const Intercepted& call) {
  const char* name = call.schema().name().c_str() + std::strlen("aten::");
  const std::string around = outermost_operator == nullptr ? "" : std::string(outermost_operator) + ">";
  const Scoped outermost(outermost_operator, around.empty() ? name : outermost_operator);
  double bytes = bytes_read(call, name);
  // Counting from zero, and putting the totals back, keeps this operator's work out of its caller's.
  const Scoped totals(this_threads_work(), Work{});
  call.run();
  const Work& work = this_threads_work();
  const std::int64_t launches = work.launches + work.copies;
  if (launches + work.waits == 0) return;

  for (const c10::IValue& result : call.results()) bytes += bytes_of(result);
  bytes *= traffic_factor(name);
  const double moving = bytes / kBytesASecond;
  const double seconds =
      std::max({work.seconds, moving, launches * kKernelSeconds}) + (work.transposed ? 2 * moving : 0);
  const std::string note =
      work.note == nullptr ? "" : std::string(" [") + work.note + (work.transposed ? "+nchw]" : "]");
  const std::lock_guard lock(timeline.mutex);
  timeline.add({around + name + note, 1, launches, work.waits, bytes, work.flops, seconds});
}

}  // namespace rebatch::simulator
