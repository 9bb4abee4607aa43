// How NCCL's communicators start, fail and end.
#include "tests/gpu/simulator/driver/communicator.h"

#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

struct LastNcclError {
  std::mutex mutex;
  std::string text;
};

// Over NVLink a kernel waits for a dead peer for ever. Over a network NCCL notices.
bool uses_sockets() { return number_setting("FAKE_NCCL_SOCKETS") != 0; }

void write_nccl_log(const std::string& line) {
  const std::string path = text_setting("NCCL_DEBUG_FILE");
  if (!path.empty()) std::ofstream(path, std::ios::app) << line << '\n';
}

ncclResult_t lost_peer() {
  return nccl_failure(ncclRemoteError, "socketProgress: Connection closed by remote peer");
}

// Each rank tells the others which GPU it has.
ncclResult_t connect(ncclComm& communicator) {
  if (const std::string text = text_setting("FAKE_NCCL_FAIL"); !text.empty()) {
    return nccl_failure(ncclUnhandledCudaError, text);
  }
  if (!communicator.meeting.is_open()) return lost_peer();
  const std::string place = this_host() + text_setting("NCCL_HOSTID") + visible_gpus()[communicator.gpu].uuid;
  const char* distinct =
      communicator.meeting.exchange(0, {place.c_str(), place.size() + 1}, [](auto places, char* outcome) {
        *outcome =
            static_cast<char>(std::set<std::string>(places.begin(), places.end()).size() == places.size());
      });
  if (distinct == nullptr) return ncclInternalError;
  if (*distinct == 0) return nccl_failure(ncclInvalidUsage, "Duplicate GPU detected");
  write_nccl_log(std::string("Channel 00/0 : 0[0] -> 1[1] via ") +
                 (uses_sockets() ? "NET/Socket/0" : "P2P/CUMEM"));
  return ncclSuccess;
}

}  // namespace

ncclResult_t nccl_failure(ncclResult_t result, const std::string& text) {
  auto& last = lasting<LastNcclError>();
  const std::lock_guard lock(last.mutex);
  if (std::exchange(last.text, text) != text) write_nccl_log("NCCL WARN " + text);
  return result;
}

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = number_setting("FAKE_NCCL_VERSION", NCCL_VERSION_CODE);
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t) {
  thread_local std::string text;
  auto& last = lasting<LastNcclError>();
  const std::lock_guard lock(last.mutex);
  return (text = last.text).c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = Meeting::make();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int world, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (enter_context() != cudaSuccess)
    return nccl_failure(ncclUnhandledCudaError, "Cuda failure 'out of memory'");
  ncclComm* communicator = *made = new ncclComm{rank, world, current_gpu(), {id, rank, world}};
  if (config == nullptr || config->blocking != 0) return communicator->state = connect(*communicator);
  std::thread([communicator] { communicator->state = connect(*communicator); }).detach();
  return ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int world, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(made, world, id, rank, nullptr);
}

// Ranks always find each other over sockets, so a peer that dies at the start is always noticed.
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  *state = communicator->state;
  if (communicator->meeting.misses_a_peer() && (uses_sockets() || *state == ncclInProgress))
    *state = lost_peer();
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int* world) {
  *world = communicator->world;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  *rank = communicator->rank;
  return ncclSuccess;
}

// Frees the streams that wait in its collectives.
ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  communicator->meeting.leave();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  wait_until_idle(communicator->gpu);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  ncclCommFinalize(communicator);
  return ncclCommAbort(communicator);
}

}  // extern "C"
}  // namespace rebatch::simulator
