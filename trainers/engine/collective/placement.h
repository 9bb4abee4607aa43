#pragma once

namespace rebatch {

// This process's place among the ranks.
struct Placement {
  int rank = 0;
  int world = 1;
  int local_rank = 0;
  int local_world = 1;

  // From the launcher's variables, or without a launcher from MPI if that started the process.
  static Placement find(bool launched);
};

}  // namespace rebatch
