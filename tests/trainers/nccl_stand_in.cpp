// The NCCL calls that the engine makes, on host memory, between processes of one machine. It keeps the
// rules of a non-blocking communicator: work happens only while the caller polls, a call before the last one
// has cleared is invalid usage, and a dead peer is a remote error.
#include <fcntl.h>
#include <fmt/format.h>
#include <nccl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <random>
#include <vector>

#include "common/environment.h"
#include "common/files.h"

// Rank 0 has a socket to each other rank, and does the arithmetic.
struct ncclComm {
  int rank;
  int world;
  std::vector<rebatch::Fd> peers;
  std::function<bool()> pending;
  int polls_left = 0;
  ncclResult_t state = ncclSuccess;
};

namespace {

rebatch::Fd stand_in_listener;

sockaddr_un address_of(const ncclUniqueId& id) {
  sockaddr_un address{AF_UNIX, {}};
  std::memcpy(address.sun_path + 1, id.internal, sizeof address.sun_path - 2);
  return address;
}

bool put(const rebatch::Fd& peer, const void* bytes, std::size_t size) {
  return rebatch::write_all(peer.get(), {static_cast<const char*>(bytes), size});
}

bool get(const rebatch::Fd& peer, void* bytes, std::size_t size) {
  return recv(peer.get(), bytes, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

ncclResult_t begin_call(ncclComm_t comm, std::function<bool()> work) {
  if (comm->state != ncclSuccess) return comm->state = ncclInvalidUsage;
  comm->pending = std::move(work);
  comm->polls_left = 2;
  return comm->state = ncclInProgress;
}

bool join_ranks(ncclComm_t comm, const ncclUniqueId& id) {
  if (comm->rank != 0) {
    const sockaddr_un address = address_of(id);
    comm->peers[0].reset(socket(AF_UNIX, SOCK_STREAM, 0));
    return connect(comm->peers[0].get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
           put(comm->peers[0], &comm->rank, sizeof comm->rank);
  }
  for (int joined = 1, rank = 0; joined < comm->world; ++joined) {
    rebatch::Fd peer(accept(stand_in_listener.get(), nullptr, nullptr));
    if (!get(peer, &rank, sizeof rank)) return false;
    comm->peers.at(rank) = std::move(peer);
  }
  if (const auto log = rebatch::env_text("NCCL_DEBUG_FILE")) {
    const rebatch::Fd file = rebatch::open_file(*log, O_WRONLY | O_TRUNC);
    rebatch::write_all(file.get(), "NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0\n");
  }
  return true;
}

template <typename T>
bool combine_ranks(ncclComm_t comm, T* values, std::size_t count,
                   const std::function<T(T, T, int)>& combine) {
  const std::size_t size = count * sizeof(T);
  if (comm->rank != 0) return put(comm->peers[0], values, size) && get(comm->peers[0], values, size);
  std::vector<T> theirs(count);
  for (int rank = 1; rank < comm->world; ++rank) {
    if (!get(comm->peers[rank], theirs.data(), size)) return false;
    for (std::size_t i = 0; i < count; ++i) values[i] = combine(values[i], theirs[i], rank);
  }
  return std::all_of(comm->peers.begin() + 1, comm->peers.end(),
                     [&](auto& peer) { return put(peer, values, size); });
}

template <typename T>
ncclResult_t begin_reduction(ncclComm_t comm, void* values, std::size_t count, ncclRedOp_t op) {
  return begin_call(comm, [=] {
    return combine_ranks<T>(comm, static_cast<T*>(values), count,
                            [op](T a, T b, int /*rank*/) { return op == ncclSum ? a + b : std::min(a, b); });
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = static_cast<int>(rebatch::env_integer("TEST_NCCL_VERSION").value_or(NCCL_VERSION_CODE));
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  fmt::format_to(id->internal, "nccl-stand-in-{}-{}", getpid(), std::random_device{}());
  const sockaddr_un address = address_of(*id);
  stand_in_listener.reset(socket(AF_UNIX, SOCK_STREAM, 0));
  const bool listens =
      bind(stand_in_listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      listen(stand_in_listener.get(), SOMAXCONN) == 0;
  return listens ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int world, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return ncclInvalidArgument;
  *comm = new ncclComm{rank, world, std::vector<rebatch::Fd>(world)};
  return begin_call(*comm, [made = *comm, id] { return join_ranks(made, id); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->state == ncclInProgress && comm->polls_left-- == 0)
    comm->state = comm->pending() ? ncclSuccess : ncclRemoteError;
  *state = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t /*stream*/) {
  if (from != to || (op != ncclSum && op != ncclMin)) return ncclInvalidArgument;
  if (type == ncclFloat32) return begin_reduction<float>(comm, to, count, op);
  return type == ncclFloat64 ? begin_reduction<double>(comm, to, count, op) : ncclInvalidArgument;
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t /*stream*/) {
  if (from != to || type != ncclFloat32) return ncclInvalidArgument;
  return begin_call(comm, [=] {
    return combine_ranks<float>(
        comm, static_cast<float*>(to), count,
        [root](float own, float theirs, int rank) { return rank == root ? theirs : own; });
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }
