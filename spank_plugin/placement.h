#pragma once

#include <optional>
#include <stdexcept>
#include <vector>

#include "common/reservations.h"
#include "spank_plugin/grant.h"
#include "spank_plugin/request.h"
#include "spank_plugin/settings.h"

// Which GPUs a step gets. These functions only decide; they touch no file and no driver.
namespace rebatch::plugin {

// The GPUs have no room now, but may have later.
class Busy : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What one step needs, with the defaults filled in.
struct Need {
  int gpus = 0;
  std::optional<Share> share;  // none: what the job already holds, or else the site's default
  Grant grant;                 // no devices: Slurm does not manage this node's GPUs
};

struct Candidate {
  ReservedGpu gpu;    // its `bytes` are still to be decided
  Bytes room = 0;     // what is left for this job
  Bytes foreign = 0;  // held outside any reservation
};

// A job that holds more than it reserved counts with what it holds. Foreign use is first set against the
// headroom. `others` leaves out the asking job.
Candidate weigh(const Gpu& gpu, const GpuUse& use, const std::vector<Reservation>& others, Bytes headroom);

// The step's part of what its job holds, or nothing if that is too little.
std::optional<std::vector<ReservedGpu>> covered_by(const Reservation& held, const Need& need);

// Grows `held` until it covers the need. The job's own GPUs come first, then the fullest that have room,
// which keeps the emptiest for large jobs. Throws Busy, or UserError if it could never fit.
Reservation place(Reservation held, const Need& need, const std::vector<Candidate>& candidates,
                  const Settings& settings);

}  // namespace rebatch::plugin
