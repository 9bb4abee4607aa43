#pragma once

#include "launcher/agent/messages.h"
#include "launcher/run_folder/hooks.h"
#include "launcher/run_folder/recorder.h"

namespace rebatch::agent {

// Slurm's SIGTERM goes to a batch script's shell and to the tasks of its steps. Unless the script used
// `exec`, the shell dies of it and the coordinator is killed at once. Rank 0's agent then takes over the run
// folder, for as long as it takes to record the stop.
class StopRecorder {
 public:
  // Throws if the folder cannot be had.
  explicit StopRecorder(const Start& start);

  // Takes the worker's lines, some of which the coordinator may have recorded. Returns those for the worker.
  std::string take(const std::string& lines);
  bool has_saved() const { return saved_; }
  // Gives the folder up, and starts run.on_end.
  void end();
  void await_hook();

 private:
  Job job_;
  Hooks hooks_{job_};
  Console console_;
  std::optional<Journal> journal_;
  bool saved_ = false;
};

// Waits for rank 0's agent to record the stop, and removes this node's snapshots if the checkpoint is as new.
void clear_node_after_stop(const Start& start);

}  // namespace rebatch::agent
