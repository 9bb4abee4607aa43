#pragma once

#include "launcher/coordinator/attempt.h"

namespace rebatch {

// An attempt whose workers speak common/job/protocol.h: they say what they do, and stop when they are told
// to.
class TrainerAttempt : public Attempt {
 public:
  using Attempt::Attempt;

 private:
  void on_started() override;
  void on_other_message(std::int64_t rank, const Json& message) override;
  Death describe_hang(const Watchdog::Hang& hang) const override;
  double seconds_to_stop() const override;
  bool is_over() const override { return ended_ || all_gone(); }
  // Such a worker waits to be ended.
  bool is_trouble(const agent::Exited& /*exit*/) const override { return true; }
  void let_workers_save() override;
  bool finish() override;

  std::optional<protocol::Ended> ended_;
};

}  // namespace rebatch
