// Puts the simulator into LibTorch's dispatcher when the driver loads this library.
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/library.h>

#include "tests/gpu/simulator/operators/operators.h"

namespace rebatch::simulator {
namespace {

// Every thread has this key, and it lies below autograd, autocast and Python's dispatch modes.
constexpr auto kInterceptKey = c10::DispatchKey::BackendSelect;

bool models_time() {
  static const bool models = !computes_values() && number_setting("FAKE_TRACE") != 0;
  return models;
}

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  (computes_values() ? run_with_values : run_with_time_model)({op, keys, *stack});
}

// A number reaches the GPU by a fill as often as by a copy, so without values a small fill is real too.
void intercept_fill(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Intercepted call{op, keys, *stack};
  const at::Tensor tensor = call.arguments()[0].toTensor();
  const at::Scalar value = call.arguments()[1].toScalar();
  models_time() ? run_with_time_model(call) : call.run();
  if (!tensor.is_cuda() || tensor.layout() != at::kStrided || tensor.is_nested()) return;
  if (tensor.numel() == 0 || tensor.nbytes() > kLargestRealCopy || !tensor.is_contiguous()) return;
  const PlainCpuCode plain;
  const at::Tensor filled = at::empty({tensor.numel()}, tensor.scalar_type()).fill_(value);
  in_order(current_stream(tensor.device()),
           [to = tensor.data_ptr(), filled] { copy_bytes(to, filled.const_data_ptr(), filled.nbytes()); });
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
    if (!computes_values() && name == c10::OperatorName("aten::fill_", "Scalar")) {
      library->impl("fill_.Scalar", torch::CppFunction::makeFromBoxedFunction<&intercept_fill>());
    } else if ((computes_values() || models_time()) && may_launch_kernels(*dispatcher.findOp(name))) {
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
  if (models_time()) start_time_model();
  intercept_operators();
  if (!computes_values()) hooks().allocating = clear_reused_blocks;
  return true;
}

[[maybe_unused]] const bool kInstalled = install();

}  // namespace
}  // namespace rebatch::simulator
