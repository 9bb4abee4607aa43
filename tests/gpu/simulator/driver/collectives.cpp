// NCCL's collectives. Each holds its stream until all ranks have come to it, or its communicator is aborted.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstring>

#include "tests/gpu/simulator/driver/communicator.h"
#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

using Parts = std::span<const char* const>;

// In the order of the ranks, so that a run repeats to the bit.
template <typename Stored, typename Wide = Stored>
void reduce_parts(Parts parts, char* outcome, std::size_t size, ncclRedOp_t operation) {
  for (std::size_t index = 0; index < size / sizeof(Stored); ++index) {
    const auto of = [&](const char* part) -> Wide { return reinterpret_cast<const Stored*>(part)[index]; };
    Wide value = of(parts[0]);
    for (const char* part : parts.subspan(1)) {
      value = operation == ncclMin    ? std::min(value, of(part))
              : operation == ncclMax  ? std::max(value, of(part))
              : operation == ncclProd ? value * of(part)
                                      : value + of(part);
    }
    if (operation == ncclAvg) value /= static_cast<Wide>(parts.size());
    reinterpret_cast<Stored*>(outcome)[index] = static_cast<Stored>(value);
  }
}

struct ElementType {
  std::size_t size;
  void (*reduce)(Parts parts, char* outcome, std::size_t size, ncclRedOp_t operation);
};

// In the order of ncclDataType_t.
constexpr std::array<ElementType, 10> kElementTypes{{{1, reduce_parts<std::int8_t>},
                                                     {1, reduce_parts<std::uint8_t>},
                                                     {4, reduce_parts<std::int32_t>},
                                                     {4, reduce_parts<std::uint32_t>},
                                                     {8, reduce_parts<std::int64_t>},
                                                     {8, reduce_parts<std::uint64_t>},
                                                     {2, reduce_parts<__half, float>},
                                                     {4, reduce_parts<float>},
                                                     {8, reduce_parts<double>},
                                                     {2, reduce_parts<__nv_bfloat16, float>}}};

// Every collective is made of these: all ranks bring a buffer, and those that have a `to` receive the
// outcome.
struct Transfer {
  enum Kind { kReduce, kBroadcast, kGather } kind;
  const void* from;
  void* to;
  std::size_t count;
  ncclDataType_t type;
  int detail = 0;  // a reduction's operation, or a broadcast's root

  std::size_t size() const { return count * kElementTypes.at(type).size; }

  void combine(Parts parts, char* outcome, std::size_t length) const {
    if (kind == kReduce)
      return kElementTypes.at(type).reduce(parts, outcome, length, static_cast<ncclRedOp_t>(detail));
    for (const char* part : kind == kGather ? parts : parts.subspan(detail, 1)) {
      outcome = std::copy_n(part, length, outcome);
    }
  }

  void run(ncclComm& communicator) const {
    const std::uint64_t purpose = size() << 24 | detail << 8 | type << 2 | kind;
    const bool sends = kind != kBroadcast || detail == communicator.rank;
    for (std::size_t at = 0; at < size(); at += Meeting::kLargestPart) {
      const std::size_t length = std::min(size() - at, Meeting::kLargestPart);
      const auto part =
          sends ? std::span(static_cast<char*>(bytes_at(from)) + at, length) : std::span<char>();
      const char* outcome = communicator.meeting.exchange(
          purpose, part, [&](Parts parts, char* combined) { combine(parts, combined, length); });
      if (outcome == nullptr) return;
      for (int block = 0; to != nullptr && block < (kind == kGather ? communicator.world : 1); ++block) {
        std::memcpy(static_cast<char*>(bytes_at(to)) + block * size() + at, outcome + block * length, length);
      }
    }
  }
};

ncclResult_t enqueue(const std::vector<Transfer>& transfers, ncclComm_t communicator, cudaStream_t stream) {
  for (const Transfer& transfer : transfers) {
    const auto is_on_host = [](const void* buffer) { return buffer != nullptr && !is_on_device(buffer); };
    if (is_on_host(transfer.from) || is_on_host(transfer.to)) {
      return nccl_failure(ncclInvalidArgument, "a buffer is not on the GPU");
    }
  }
  count_collective();
  in_background(stream_of(stream, communicator->gpu), [transfers, communicator] {
    for (const Transfer& transfer : transfers) transfer.run(*communicator);
  });
  return ncclSuccess;
}

}  // namespace

// The real library would crash on a simulated communicator.
#define REBATCH_NOT_SIMULATED(name)                \
  extern "C" int replaced_##name() __asm__(#name); \
  int replaced_##name() { return nccl_failure(ncclInvalidUsage, #name " is not simulated"); }
REBATCH_NOT_SIMULATED(ncclAlltoAll)
REBATCH_NOT_SIMULATED(ncclCommInitAll)
REBATCH_NOT_SIMULATED(ncclCommInitRankScalable)
REBATCH_NOT_SIMULATED(ncclCommRegister)
REBATCH_NOT_SIMULATED(ncclCommShrink)
REBATCH_NOT_SIMULATED(ncclCommSplit)
REBATCH_NOT_SIMULATED(ncclRecv)
REBATCH_NOT_SIMULATED(ncclRedOpCreatePreMulSum)
REBATCH_NOT_SIMULATED(ncclSend)
REBATCH_DOES_NOTHING(ncclGroupStart)
REBATCH_DOES_NOTHING(ncclGroupEnd)

extern "C" {

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  return enqueue({{Transfer::kReduce, from, to, count, type, operation}}, communicator, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t communicator, cudaStream_t stream) {
  return ncclAllReduce(from, root == communicator->rank ? to : nullptr, count, type, operation, communicator,
                       stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  std::vector<Transfer> transfers;
  for (int rank = 0; rank < communicator->world; ++rank) {
    const char* block = static_cast<const char*>(from) + rank * count * kElementTypes.at(type).size;
    transfers.push_back(
        {Transfer::kReduce, block, rank == communicator->rank ? to : nullptr, count, type, operation});
  }
  return enqueue(transfers, communicator, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return enqueue({{Transfer::kBroadcast, from, to, count, type, root}}, communicator, stream);
}

ncclResult_t ncclBcast(void* buffer, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t communicator, cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return enqueue({{Transfer::kGather, from, to, count, type}}, communicator, stream);
}

}  // extern "C"
}  // namespace rebatch::simulator
