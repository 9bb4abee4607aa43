#pragma once

#include "launcher/coordinator/attempt.h"
#include "launcher/coordinator/gpu_watch.h"

namespace rebatch {

// An attempt whose workers can only be watched from outside, by their output and their memory, and stop on a
// signal.
class ScriptAttempt : public Attempt {
 public:
  using Attempt::Attempt;

 private:
  void on_started() override;
  void on_tick() override;
  void on_output(std::int64_t rank, const agent::Usage& usage) override;
  void on_other_message(std::int64_t rank, const Json& message) override;
  Death describe_hang(const Watchdog::Hang& hang) const override;
  double seconds_to_stop() const override;
  bool is_trouble(const agent::Exited& exit) const override { return exit.status != 0; }
  void let_workers_save() override;
  bool finish() override;

  double patience_for_a_save() const;
  void find_gpu_users();

  GpuWatch gpu_watch_{launch_.hub, evidence_};
};

}  // namespace rebatch
