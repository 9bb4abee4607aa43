#include "common/error.h"
#include "trainers/engine/collective/mpi.h"

namespace rebatch {
namespace {

[[noreturn]] void refuse_mpi() {
  throw UserError("this trainer was built without MPI; use one CPU rank, or build with -DREBATCH_MPI=ON");
}

}  // namespace

Placement mpi_placement() { refuse_mpi(); }
void mpi_share(std::vector<std::uint8_t>& /*bytes*/) { refuse_mpi(); }
std::unique_ptr<Collective> mpi_collective(const Placement& /*placement*/) { refuse_mpi(); }
void mpi_finish() {}

}  // namespace rebatch
