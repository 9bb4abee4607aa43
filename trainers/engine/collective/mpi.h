// MPI starts at the first of these calls.
#pragma once

#include <memory>

#include "trainers/engine/collective/collective.h"
#include "trainers/engine/collective/placement.h"

namespace rebatch {

Placement mpi_placement();
void mpi_share(std::vector<std::uint8_t>& bytes);
std::unique_ptr<Collective> mpi_collective(const Placement& placement);

// Does nothing if MPI never started.
void mpi_finish();

}  // namespace rebatch
