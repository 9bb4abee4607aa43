#pragma once

#include "launcher/policy/watchdog.h"
#include "launcher/run/gpu_watch.h"
#include "launcher/run/recorder.h"
#include "launcher/run/time_limit.h"
#include "launcher/run/workload.h"

namespace rebatch {

// A reason to stop that is no fault.
struct Interruption {
  int signal;  // 0 when the time limit nears
  bool requeue;

  // Nothing for a signal that is no such reason.
  static std::optional<Interruption> from(int signal);
  std::string describe() const;
};

// What all attempts of one launch share.
struct Launch {
  const Job& job;
  Workload& workload;
  Journal& journal;
  Console& console;
  Hub& hub;
  Recorder recorder;
  TimeLimit time_limit;
  std::optional<Interruption> interruption;

  // An order to stop outranks a request to requeue.
  void interrupt(std::optional<Interruption> reason);
  void take_signal(int signal);
};

// One life of the workers: starts them, follows them, and returns when none is left.
class Attempt {
 public:
  Attempt(Launch& launch, Step& step, AttemptPlan plan);

  // Returns whether the run is finished. If not, it was interrupted, or evidence() tells what went wrong.
  bool run();

  AttemptEvidence& evidence() { return evidence_; }
  // The least limit on a node's memory, and the most that a node's workers were seen to hold.
  std::optional<Bytes> host_limit() const { return host_limit_; }
  Bytes host_peak() const { return host_peak_; }

 private:
  template <typename Condition>
  bool serve_until(const Condition& done, std::optional<double> seconds);
  void serve(const Event& event);
  void on_message(std::int64_t rank, const Json& message);
  void on_usage(std::int64_t rank, const agent::Usage& usage);
  void on_trouble(std::int64_t rank);
  void check_clocks();

  void start_workers();
  bool enforces_memory(const Seat& seat) const;
  void let_workers_save();
  void kill_workers();
  void find_gpu_users();
  void send_to_all(const Json& message);

  bool is_gone(std::int64_t rank) const { return evidence_.ranks[rank].exit || evidence_.ranks[rank].lost; }
  bool in_trouble() const { return !evidence_.order.empty() || evidence_.observed || evidence_.step_status; }
  bool is_over() const { return ended_ || gone_ == std::ssize(evidence_.ranks); }
  double now() const;

  Launch& launch_;
  Step& step_;
  AttemptPlan plan_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  AttemptEvidence evidence_;
  bool has_channel_ = false;
  std::int64_t gone_ = 0;
  std::optional<protocol::Ended> ended_;

  std::optional<Watchdog> watchdog_;
  GpuWatch gpu_watch_{launch_.hub, evidence_};
  std::optional<std::int64_t> printed_step_;
  double last_check_ = 0;
  std::optional<double> seconds_left_;
  std::vector<Bytes> held_by_rank_;
  std::vector<Bytes> held_by_node_;
  std::optional<Bytes> host_limit_;
  Bytes host_peak_ = 0;
};

}  // namespace rebatch
