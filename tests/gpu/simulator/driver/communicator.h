#pragma once

#include "tests/gpu/simulator/driver/meeting.h"

// Never freed, since another thread may be asking for its state while one aborts it.
struct ncclComm {
  int rank, world, gpu;
  rebatch::simulator::Meeting meeting;
  std::atomic<ncclResult_t> state = ncclInProgress;
};

namespace rebatch::simulator {

// Keeps the text for ncclGetLastError, and writes it to NCCL's log.
ncclResult_t nccl_failure(ncclResult_t result, const std::string& text);

}  // namespace rebatch::simulator
