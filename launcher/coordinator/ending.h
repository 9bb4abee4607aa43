// How a launch ends, and what follows it.
#pragma once

#include "launcher/coordinator/step_keeper.h"

namespace rebatch {

struct Ending {
  std::string state;
  std::string text;
  int status;
  bool requeue = false;
  std::chrono::seconds delay{};  // of a requeue that waits for GPUs, which no lack of progress forbids
  std::string last_words;        // of the rank that had the reason

  static Ending finished(const Launch& launch);
  static Ending failed(std::string text, std::string last_words = "");
  static Ending requeued(std::string text, std::chrono::seconds delay = {});
  static Ending interrupted(const Launch& launch);
  // If the plugin would not let the step start.
  static std::optional<Ending> refused(const AttemptEvidence& evidence);
};

// Records and tells the ending, and asks for the requeue that it may call for. `progress` is the launch's.
// Returns the ending as it came to be.
Ending conclude(Launch& launch, StepKeeper& steps, Ending ending, bool progress);

}  // namespace rebatch
