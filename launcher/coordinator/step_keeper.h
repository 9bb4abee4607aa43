#pragma once

#include "launcher/coordinator/launch.h"

namespace rebatch {

// The step that a launch's attempts run in, and the times between attempts.
class StepKeeper {
 public:
  explicit StepKeeper(Launch& launch) : launch_(launch) {}

  // The last attempt's step if that is still whole, or else a new one.
  Step& step_for(const Layout& layout, bool needs_mpi);
  void end();

  // Adds what only the step's end and Slurm can tell. Returns whether the step was broken; if not, the cause
  // of death is what it was.
  bool complete(AttemptEvidence& evidence, const Layout& layout);
  // Has every node remove its snapshots, if the checkpoint is as new.
  void discard_snapshots(const Layout& layout);

  // Waits, while no worker runs, unless a signal comes.
  void pause(double seconds);

 private:
  std::vector<std::string> lost_nodes(const AttemptEvidence& evidence, const Layout& layout) const;

  Launch& launch_;
  std::optional<Step> step_;
  bool is_stale_ = false;
};

}  // namespace rebatch
