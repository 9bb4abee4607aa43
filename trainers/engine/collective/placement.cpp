#include "trainers/engine/collective/placement.h"

#include "common/environment.h"
#include "common/error.h"
#include "trainers/engine/collective/mpi.h"

namespace rebatch {

Placement Placement::find(bool launched) {
  const auto number = [](const char* name, int fallback) {
    return static_cast<int>(env_integer(name).value_or(fallback));
  };
  if (launched) {
    return {number("RANK", 0), number("WORLD_SIZE", 1), number("LOCAL_RANK", 0),
            number("LOCAL_WORLD_SIZE", 1)};
  }
  if (env_text("PMIX_RANK")) return mpi_placement();
  if (number("SLURM_STEP_NUM_TASKS", 1) > 1) {
    throw UserError(
        "these tasks cannot find each other; start them with `rebatch run`, or `srun --mpi=pmix`");
  }
  return {};
}

}  // namespace rebatch
