// The driver is also the profiler that NVTX_INJECTION64_PATH names. The end of a range named "step" ends a
// step.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstring>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

constexpr nvtxRangeId_t kStepRange = 1, kOtherRange = 2;

thread_local int open_ranges = 0;
thread_local int ranges_around_step = -1;

nvtxRangeId_t start_range(const char* name) {
  return std::strcmp(name, "step") == 0 ? kStepRange : kOtherRange;
}

void end_range(nvtxRangeId_t range) {
  if (range == kStepRange) end_step();
}

int push_range(const char* name) {
  if (start_range(name) == kStepRange) ranges_around_step = open_ranges;
  return open_ranges++;
}

int push_described_range(const nvtxEventAttributes_t* range) {
  return push_range(range->messageType == NVTX_MESSAGE_TYPE_ASCII ? range->message.ascii : "");
}

int pop_range() {
  if (open_ranges == 0) return NVTX_NO_PUSH_POP_TRACKING;
  if (--open_ranges == ranges_around_step) {
    ranges_around_step = -1;
    end_step();
  }
  return open_ranges;
}

}  // namespace

// Each library with NVTX in it calls this once.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exports) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(exports(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) == 0) return 0;
  const auto handle = [&](NvtxCallbackIdCore call, auto* function) {
    *table[call] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  handle(NVTX_CBID_CORE_RangeStartA, start_range);
  handle(NVTX_CBID_CORE_RangeEnd, end_range);
  handle(NVTX_CBID_CORE_RangePushA, push_range);
  handle(NVTX_CBID_CORE_RangePushEx, push_described_range);
  handle(NVTX_CBID_CORE_RangePop, pop_range);
  return 1;
}

}  // namespace rebatch::simulator
