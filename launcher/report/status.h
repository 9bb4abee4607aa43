#pragma once

#include "launcher/report/queue.h"
#include "launcher/run_folder/history.h"

namespace rebatch {

// What can be said of a run from outside: by its events, its lease and Slurm's queue.
struct RunStatus {
  fs::path folder;
  History history;
  std::string state;
  std::string reason;
  std::string slurm_job;
  std::optional<QueuedJob> queued;
  bool may_come_back = false;  // Slurm is ending its job, and does not yet say whether it will requeue it

  bool is_live() const { return state == "running" || state == "queued" || may_come_back; }
  // A script may have no batch that the launcher knows of.
  bool is_sized() const { return history.global_batch > 0; }
  // Of training, at the present pace, for a run that goes on.
  std::optional<double> seconds_left() const;
};

// Follows a run, and reads each event once.
class StatusReader {
 public:
  // `also`, if given, gets every event.
  explicit StatusReader(fs::path folder, EventReader::Taker also = {});

  // Throws UserError if the folder is no run folder.
  RunStatus read(SlurmQueue& queue);

 private:
  EventReader new_reader() const { return {folder_, also_ ? 1 : EventReader::kFewestSteps}; }

  fs::path folder_;
  EventReader::Taker also_;
  EventReader events_ = new_reader();
  History history_;
};

Json status_json(const RunStatus& status);

}  // namespace rebatch
