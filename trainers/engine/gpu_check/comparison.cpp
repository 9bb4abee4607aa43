// Rounding alone can change a tensor's gradient by any share: where it is zero in exact arithmetic, where a
// value lies on a kink, or where the model magnifies small errors. So a difference counts only if it is
// gross, if it is far more than nudging the weights does to the CPU's own result, and if a second batch shows
// it in the same tensor.
#include "trainers/engine/gpu_check/comparison.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/ranges.h>

#include <condition_variable>
#include <thread>

#include "trainers/engine/error_text.h"
#include "trainers/engine/share.h"
#include "trainers/engine/upload.h"

namespace rebatch {
namespace {

// Of a tensor's gradient.
constexpr double kGrossShare = 0.1;
// A tensor whose values are smaller than this share of the update's typical value is not judged.
constexpr double kNegligibleShare = 1e-5;
// Of each weight: some 30 times fp32's rounding.
constexpr double kNudge = 4e-6;
constexpr double kLeastTimesNudged = 20;
constexpr int kMostBatchesTried = 4;

// The places of parameters, and by what share of itself the gradient of each differs.
using Differences = std::map<std::size_t, double>;

double length_of(const at::Tensor& tensor) { return tensor.norm().item<double>(); }

// A CPU may take longer over one pass than run.hang_timeout allows a GPU. After ten minutes it is a hang all
// the same.
std::jthread vouch_for_work(const std::function<void()>& worked) {
  return std::jthread([&worked](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    for (int tick = 0; tick < 1200 && !stop.stop_requested(); ++tick) {
      worked();
      never.wait_for(lock, stop, std::chrono::milliseconds(500), [] { return false; });
    }
  });
}

void add_gradient(Model& model, Batch batch, Context context) {
  if (model.statistics_size() > 0 && !model.sums_statistics_in_loss()) {
    const at::NoGradGuard no_gradients;
    context.statistics = model.statistics(batch, context);
  }
  const at::AutoGradMode gradients(true);
  const at::Tensor loss = model.loss(batch, context);
  if (loss.requires_grad()) loss.backward();
}

class Comparer {
 public:
  Comparer(const ComparedParts& parts, const std::function<void()>& worked, bool recompute)
      : parts_(parts), worked_(worked), recompute_(recompute), on_gpu_(parts.model.parameters()) {}

  Comparison run() {
    twin_ = parts_.job.recipe->model();
    on_cpu_ = twin_->parameters();
    copy_weights();
    fill_zero_weights();
    for (std::size_t update = 0; update < parts_.state.updates(); ++update) {
      std::int64_t step = 0;
      Differences found = differences_after(step, update);
      if (found.empty()) continue;
      const Differences again = differences_after(step, update);
      std::erase_if(found, [&](const auto& difference) { return !again.contains(difference.first); });
      if (!found.empty()) return {Comparison::Outcome::kDiffers, describe(found)};
    }
    if (!largest_error_) throw std::runtime_error("the gradient of its first examples is zero");
    return {Comparison::Outcome::kAgrees, fmt::format("{}: no layer's gradient differs grossly from the "
                                                      "CPU's, and the whole differs by {:.0e} of its size",
                                                      subject(parts_), *largest_error_)};
  }

  void restore_weights() const {
    for (const auto& [weight, zeros] : filled_) weight.copy_(zeros);
  }

  static std::string subject(const ComparedParts& parts) {
    return fmt::format("{} on the {}", parts.job.kind.name, parts.gpu.name());
  }

 private:
  void copy_weights() const {
    for (std::size_t i = 0; i < on_cpu_.size(); ++i) on_cpu_[i].tensor.copy_(on_gpu_[i].tensor);
  }

  // A layer that starts at zero would hide all before it, and a bias of zero puts silence exactly on a kink.
  void fill_zero_weights() {
    for (std::size_t i = 0; i < on_cpu_.size(); ++i) {
      const at::Tensor& weight = on_cpu_[i].tensor;
      if (on_cpu_[i].role != Role::kTrained || length_of(weight) != 0) continue;
      filled_.emplace_back(on_gpu_[i].tensor, weight.clone());
      on_gpu_[i].tensor.copy_(weight.normal_(0, 0.01, generator_));
    }
  }

  // BatchNorm needs two examples. Otherwise one takes the same kernels, in half the time.
  Share small_batch(std::int64_t step) const {
    const std::int64_t count =
        std::min({parts_.job.job.group, std::int64_t{2}, parts_.sampler.batch_size(step)});
    Share share{step, count, {}, draws_at(parts_.sampler, step, {0, count})};
    for (const Draw& draw : share.draws) share.examples.push_back(parts_.data.draw_small(draw));
    return share;
  }

  Context context_of(const Share& share, std::size_t update) const {
    return {.examples = share.size(),
            .group = share.size(),
            .draws = share.draws,
            .step = share.step,
            .update = update,
            .recompute = recompute_};
  }

  bool is_judged(std::size_t place, std::size_t update) const {
    return on_cpu_[place].role == Role::kTrained && parts_.state.moves(update, on_cpu_[place]);
  }

  void run_on_gpu(const Share& share, std::size_t update) const {
    std::vector<Example> examples = share.examples;
    gather_for_upload(examples, parts_.gpu);
    parts_.state.begin(update);
    add_gradient(parts_.model, upload(examples, parts_.gpu.id()), context_of(share, update));
    worked_();
  }

  void run_on_cpu(const Share& share, std::size_t update) const {
    const std::jthread vouching = vouch_for_work(worked_);
    for (std::size_t i = 0; i < on_cpu_.size(); ++i) {
      const Parameter& parameter = on_cpu_[i];
      const bool added_to = is_judged(i, update) || parameter.role == Role::kStatistic;
      parameter.tensor.set_requires_grad(is_judged(i, update));
      parameter.tensor.mutable_grad().reset();
      if (added_to) parameter.tensor.mutable_grad() = at::zeros_like(parameter.tensor);
    }
    add_gradient(*twin_, share.examples, context_of(share, update));
  }

  // Moves `step` on to the next one whose batch has a gradient. One without, such as silence, proves nothing.
  Differences differences_after(std::int64_t& step, std::size_t update) {
    for (int tries = 0; tries < kMostBatchesTried; ++tries) {
      const Share share = small_batch(++step);
      run_on_gpu(share, update);
      run_on_cpu(share, update);
      std::optional<Differences> found = gross_differences(update);
      if (!found) continue;
      if (!found->empty()) drop_ill_conditioned(*found, share, update);
      return *found;
    }
    return {};
  }

  // Empty if the CPU's gradient is zero.
  std::optional<Differences> gross_differences(std::size_t update) {
    struct Measured {
      std::size_t place;
      double length;
      double error;
    };
    std::vector<Measured> tensors;
    double squares = 0;
    double squared_errors = 0;
    double values = 0;
    for (std::size_t i = 0; i < on_cpu_.size(); ++i) {
      if (!is_judged(i, update)) continue;
      const at::Tensor& wanted = on_cpu_[i].tensor.grad();
      const Measured& tensor = tensors.emplace_back(
          Measured{i, length_of(wanted), length_of(on_gpu_[i].tensor.grad().cpu().sub_(wanted))});
      squares += tensor.length * tensor.length;
      squared_errors += tensor.error * tensor.error;
      values += static_cast<double>(wanted.numel());
    }
    if (!std::isfinite(squares)) throw std::runtime_error("the CPU's gradient is not finite");
    if (squares == 0) return std::nullopt;
    largest_error_ = std::max(largest_error_.value_or(0), std::sqrt(squared_errors / squares));

    Differences found;
    for (const auto& [place, length, error] : tensors) {
      const double typical = std::sqrt(squares / values * static_cast<double>(on_cpu_[place].tensor.numel()));
      // Written so that an error that is not a number counts.
      if (length > kNegligibleShare * typical && !(error <= kGrossShare * length))
        found[place] = error / length;
    }
    return found;
  }

  void drop_ill_conditioned(Differences& found, const Share& share, std::size_t update) {
    std::map<std::size_t, at::Tensor> before;
    for (const auto& difference : found) before[difference.first] = on_cpu_[difference.first].tensor.grad();
    for (const Parameter& parameter : on_cpu_) {
      if (parameter.role != Role::kTrained) continue;
      parameter.tensor.mul_(at::empty_like(parameter.tensor).uniform_(1 - kNudge, 1 + kNudge, generator_));
    }
    run_on_cpu(share, update);
    std::erase_if(found, [&](const auto& difference) {
      const at::Tensor& wanted = before.at(difference.first);
      const double nudged = length_of(on_cpu_[difference.first].tensor.grad() - wanted) / length_of(wanted);
      return !std::isfinite(nudged) || difference.second < kLeastTimesNudged * nudged;
    });
    copy_weights();
  }

  std::string describe(const Differences& found) const {
    constexpr std::size_t kMostNamed = 4;
    std::vector<std::pair<double, std::size_t>> worst;
    for (const auto& [place, share] : found)
      worst.emplace_back(std::isfinite(share) ? share : INFINITY, place);
    std::sort(worst.rbegin(), worst.rend());
    std::vector<std::string> named;
    for (const auto& [share, place] : std::span(worst).first(std::min(worst.size(), kMostNamed))) {
      named.push_back(fmt::format(
          "{} {}", on_cpu_[place].name,
          std::isfinite(share) ? fmt::format("is off by {:.0f}%", 100 * share) : "is not finite"));
    }
    if (worst.size() > kMostNamed) named.push_back(fmt::format("and {} more", worst.size() - kMostNamed));
    return fmt::format("{} does not have the CPU's gradient, on two batches in strict fp32: {}",
                       subject(parts_), fmt::join(named, ", "));
  }

  const ComparedParts& parts_;
  const std::function<void()>& worked_;
  bool recompute_;
  std::unique_ptr<Model> twin_;
  std::vector<Parameter> on_gpu_;
  std::vector<Parameter> on_cpu_;
  std::vector<std::pair<at::Tensor, at::Tensor>> filled_;  // a weight on the GPU, and what it held
  at::Generator generator_ = at::detail::createCPUGenerator(1);
  std::optional<double> largest_error_;  // of an update's whole gradient
};

// Empty if memory ran out, and recomputing may cure that.
std::optional<Comparison> try_comparing(const ComparedParts& parts, const std::function<void()>& worked,
                                        bool recompute) {
  std::optional<Comparison> result;
  Comparer comparer(parts, worked, recompute);
  parts.cpu.measure();
  parts.cpu.begin_pass();
  try {
    result = comparer.run();
  } catch (const std::exception& error) {
    // A model may use what only a GPU has. An error that is not the comparison's own comes again in training.
    const char* lacks = parts.gpu.is_out_of_memory(error)   ? "the GPU"
                        : parts.cpu.is_out_of_memory(error) ? "the host"
                                                            : nullptr;
    if (lacks == nullptr || recompute) {
      result = {Comparison::Outcome::kNotMade,
                fmt::format("{} could not be compared with the CPU: {}", Comparer::subject(parts),
                            lacks != nullptr ? fmt::format("{} has too little memory for that", lacks)
                                             : first_line(error))};
    }
  }
  parts.cpu.end_pass();
  comparer.restore_weights();
  return result;
}

}  // namespace

Comparison compare_with_cpu(const ComparedParts& parts, const std::function<void()>& worked) {
  const at::NoGradGuard no_gradients;
  parts.gpu.allow_tf32(false);
  std::vector<std::pair<at::Generator, at::Tensor>> generators;
  for (const at::Device device : {parts.gpu.id(), parts.cpu.id()}) {
    const at::Generator& generator = at::globalContext().defaultGenerator(device);
    generators.emplace_back(generator, generator.get_state());
  }
  std::optional<Comparison> result;
  for (bool recompute = parts.job.job.recompute == Recompute::kAlways; !result; recompute = true) {
    result = try_comparing(parts, worked, recompute);
    parts.gpu.release();
    parts.cpu.release();
  }
  for (auto& [generator, state] : generators) generator.set_state(state);
  return *result;
}

}  // namespace rebatch
