#pragma once

#include "trainers/engine/collective/team.h"
#include "trainers/engine/state.h"
#include "trainers/engine/training_job.h"

namespace rebatch {

struct Restored {
  std::string source;          // in words; nothing for a new run
  bool stays_in_fp32 = false;  // although the job says tf32
};

// Gives every rank the newest sound state that any rank can read: a snapshot that the coordinator names, a
// checkpoint, or else first weights.
Restored restore(TrainingState& state, Team& team, Channel& channel, const TrainingJob& job,
                 const protocol::Assignment& assignment, const Json& identity);

// The file of train.init, verified if it has a checksum.
SafetensorsFile open_initial_weights(const TrainingJob& job);

}  // namespace rebatch
