#pragma once

#include <functional>

#include "launcher/cause/watchdog.h"
#include "launcher/coordinator/launch.h"
#include "launcher/coordinator/usage_meter.h"

namespace rebatch {

// One life of the workers: starts them, follows them, and returns when none is left. This class has what
// their agents tell of any process. TrainerAttempt and ScriptAttempt add how each kind is followed and
// stopped.
class Attempt {
 public:
  Attempt(Launch& launch, Step& step, AttemptPlan plan);
  virtual ~Attempt() = default;

  // Returns whether the run is finished. If not, it was interrupted, or evidence() tells what went wrong.
  bool run();

  AttemptEvidence& evidence() { return evidence_; }
  // The first cause, worked out once. After adding evidence that bears on it, call forget_death().
  const Death& death();
  void forget_death() { death_.reset(); }
  const UsageMeter& usage() const { return meter_; }

 protected:
  // In the order in which they are called.
  virtual void on_started() = 0;
  virtual void on_tick() {}
  virtual void on_output(std::int64_t /*rank*/, const agent::Usage& /*usage*/) {}
  // A message that is none of those which every agent sends.
  virtual void on_other_message(std::int64_t rank, const Json& message) = 0;
  virtual Death describe_hang(const Watchdog::Hang& hang) const = 0;
  // How much longer than usual the workers need to stop before the time limit.
  virtual double seconds_to_stop() const = 0;
  virtual bool is_over() const { return all_gone(); }
  virtual bool is_trouble(const agent::Exited& exit) const = 0;
  virtual void let_workers_save() = 0;
  // Ends the workers that are left, and returns whether the run is finished.
  virtual bool finish() = 0;

  // Returns false if `seconds` pass first.
  bool serve_until(const std::function<bool()>& done, std::optional<double> seconds);
  void send_to_all(const Json& message);
  void on_trouble(std::int64_t rank);
  // A worker that is writing a checkpoint gets up to `patience` seconds to finish it.
  void kill_workers(double patience);

  bool is_gone(std::int64_t rank) const { return evidence_.ranks[rank].exit || evidence_.ranks[rank].lost; }
  bool all_gone() const { return gone_ == std::ssize(evidence_.ranks); }
  bool in_trouble() const { return !evidence_.order.empty() || evidence_.observed || evidence_.step_status; }
  bool is_hung() const { return evidence_.observed && evidence_.observed->cause == Cause::kHang; }
  // Seconds since the attempt began.
  double now() const;
  // Until Slurm's time limit, once that is near.
  std::optional<double> seconds_left() const;
  // Whether the rest of the time is needed to end the workers and to requeue the job.
  bool is_out_of_time() const { return last_moment_ && now() > *last_moment_; }

  Launch& launch_;
  Step& step_;
  AttemptPlan plan_;
  AttemptEvidence evidence_;
  std::optional<Watchdog> watchdog_;
  UsageMeter meter_;
  std::int64_t gone_ = 0;

 private:
  void start_workers();
  void serve(const Event& event);
  void on_message(std::int64_t rank, const Json& message);
  void on_usage(std::int64_t rank, const agent::Usage& usage);
  void record_usage();
  void watch_time_limit();
  void check_clocks();

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::optional<Death> death_;
  double last_check_ = 0;
  double last_saving_ = 0;
  std::optional<double> time_limit_;
  std::optional<double> last_moment_;
};

}  // namespace rebatch
