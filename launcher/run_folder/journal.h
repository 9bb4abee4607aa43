#pragma once

#include "common/job/lease.h"
#include "launcher/run_folder/tensorboard.h"

namespace rebatch {

// A run folder held for writing: its lease, its events and their copy for TensorBoard.
class Journal {
 public:
  // Makes the folder. Throws UserError if another process holds it.
  explicit Journal(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  const History& history() const { return history_; }

  // Adds the time. While the disk is full, events wait in memory.
  void append(event::Any what);
  // Returns whether every event is in the file. Throws UserError if another process has taken the folder.
  bool flush();
  // Also waits for the disk.
  void sync();

 private:
  fs::path folder_;
  Lease lease_;
  Fd file_;
  TensorBoardLog tensorboard_;
  History history_;
  std::string unwritten_;
};

}  // namespace rebatch
