#pragma once

#include "launcher/coordinator/time_limit.h"
#include "launcher/run_folder/hooks.h"
#include "launcher/run_folder/recorder.h"
#include "launcher/workload/workload.h"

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
  const std::optional<Allocation>& allocation;
  Workload& workload;
  Journal& journal;
  Console& console;
  Hub& hub;
  Hooks& hooks;
  StopRules stop_rules = workload.stop_rules();
  Recorder recorder{journal, console};
  TimeLimit time_limit{allocation};
  std::optional<Interruption> interruption;

  const History& history() const { return journal.history(); }

  // An order to stop outranks a request to requeue.
  void interrupt(std::optional<Interruption> reason);
  void take_signal(int signal);
};

}  // namespace rebatch
