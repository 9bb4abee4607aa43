#pragma once

#include "trainers/engine/loader.h"
#include "trainers/engine/sample_maker.h"
#include "trainers/engine/step_gate.h"
#include "trainers/engine/stepper.h"
#include "trainers/engine/storage/saver.h"

namespace rebatch {

// One rank's life: restore, then step, save and validate until the end or a request to stop.
// Another thread may save through it at any time, so it lives until the process ends.
class Trainer {
 public:
  Trainer(const TrainingJob& job, const protocol::Assignment& assignment, const Placement& placement,
          Device& device, Channel& channel);

  // Returns whether the run is finished, and not just stopped.
  bool run();

 private:
  void start();
  Requests step();
  Gradient finite_gradient(std::size_t update);
  std::string describe_examples(std::int64_t step) const;
  Slice positions_in(std::int64_t step) const;
  // Beside a GPU the loaders must never run out of work. On the CPU they share its cores and memory.
  std::int64_t steps_ahead() const { return device_.id().is_cpu() ? 1 : 2; }
  void load_share(std::int64_t step);
  void advance_examples();
  bool at_end_of_epoch() const;
  void end_epoch();
  void validate();
  void sample_if_due();
  std::int64_t last_save();

  const TrainingJob& job_;
  const protocol::Assignment& assignment_;
  Device& device_;
  Channel& channel_;
  Data data_;
  Sampler sampler_;
  std::int64_t last_step_;
  Team team_;
  std::unique_ptr<Model> model_;
  TrainingState state_;
  Passes passes_;
  Stepper stepper_;
  Evaluator validator_;
  std::optional<SampleMaker> samples_;
  std::optional<Saver> saver_;
  Share share_;  // of the step to come
  Loader loader_;
  std::deque<std::future<Share>> next_shares_;
  std::chrono::steady_clock::time_point step_start_;
  std::atomic<double> step_seconds_ = 0;  // of the last one
  StepGate gate_;
};

}  // namespace rebatch
