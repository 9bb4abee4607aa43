// Puts the simulator into LibTorch's dispatcher when the driver loads this library.
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/library.h>

#include "tests/gpu/simulator/operators/operators.h"

namespace rebatch::simulator {
namespace {

// Every thread has this key, and it lies below autograd, autocast and Python's dispatch modes.
constexpr auto kInterceptKey = c10::DispatchKey::BackendSelect;

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  (computes_values() ? run_with_values : run_with_time_model)({op, keys, *stack});
}

// Factories have a kernel at that key already. Like composite operators, they work through others.
bool may_launch_kernels(const c10::OperatorHandle& op) {
  if (!op.hasSchema() || !op.schema().name().starts_with("aten::") ||
      op.hasKernelForDispatchKey(kInterceptKey)) {
    return false;
  }
  const auto& results = op.schema().returns();
  const bool is_view =
      !results.empty() && results[0].alias_info() != nullptr && !results[0].alias_info()->isWrite();
  const std::string& name = op.schema().name();
  const bool writes_no_values =
      name == "aten::set_" || name == "aten::resize_" || name == "aten::record_stream";
  if (is_view || writes_no_values || op.hasTag(at::Tag::inplace_view)) return false;
  return op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) ||
         op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional);
}

void intercept_operators() {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", kInterceptKey, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findOp(name);
    if (op && may_launch_kernels(*op)) {
      library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&intercept>());
    }
  }
}

// Without values no kernel overwrites what a small copy left in a block, and its next tensor would read that.
void clear_reused_blocks() {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  static std::atomic<bool> attached;
  if (!allocator::get()->initialized() || attached.exchange(true)) return;
  allocator::attachAllocatorTraceTracker([](const c10::CachingDeviceAllocator::TraceEntry& entry) {
    if (entry.action_ != c10::CachingDeviceAllocator::TraceEntry::ALLOC) return;
    forget_bytes(reinterpret_cast<void*>(entry.addr_), entry.size_);  // NOLINT(performance-no-int-to-ptr)
  });
}

bool install() {
  const bool models_time = !computes_values() && number_setting("FAKE_TRACE") != 0;
  if (models_time) start_time_model();
  if (models_time || computes_values()) intercept_operators();
  if (!computes_values()) hooks().allocating = clear_reused_blocks;
  return true;
}

[[maybe_unused]] const bool kInstalled = install();

}  // namespace
}  // namespace rebatch::simulator
