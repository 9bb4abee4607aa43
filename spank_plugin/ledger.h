#pragma once

#include <functional>

#include "common/reservations.h"

namespace rebatch::plugin {

// The writing side of a node's state folder.
//
// A reservation lasts while any slurmstepd of its job runs. Each holds a lock that the kernel drops however
// the process ends, so no epilog is needed, and nothing is synced: after a reboot every entry has ended.
class Ledger {
 public:
  static constexpr std::chrono::seconds kLockTimeout{10};

  // Makes the folder if need be. Throws UserError unless only root can change it and the way to it.
  explicit Ledger(const fs::path& path);

  const StateFolder& folder() const { return folder_; }

  // Keeps the job's reservation, present or future, alive as long as the result is open.
  Fd keep_alive(JobId job) const;

  bool has(JobId job) const;

  // Drops the entries of jobs that have ended, and returns their ids.
  std::vector<JobId> sweep() const;

  // Stores what `decide` makes of the live reservations, with all other writers shut out.
  // Throws Busy if an entry is damaged: what its job holds is unknown until that job ends.
  Reservation reserve(const std::function<Reservation(std::vector<Reservation>)>& decide) const;

  // Whether users may see each other's entries. They may not until this says so.
  void set_public(bool is_public) const;
  bool is_public() const;

 private:
  Fd lock() const;
  std::vector<JobId> ended_jobs() const;
  std::vector<JobId> drop_ended_jobs() const;
  void write_totals() const;

  StateFolder folder_;
};

}  // namespace rebatch::plugin
