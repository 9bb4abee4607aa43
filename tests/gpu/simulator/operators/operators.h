#pragma once

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/cuda/CUDAStream.h>

#include "tests/gpu/simulator/settings.h"
#include "tests/gpu/simulator/simulator.h"

namespace rebatch::simulator {

using Stack = std::vector<c10::IValue>;

// An operator on its way to LibTorch's real kernel.
struct Intercepted {
  const c10::OperatorHandle& op;
  c10::DispatchKeySet keys;
  Stack& stack;

  const c10::FunctionSchema& schema() const { return op.schema(); }
  // The arguments are valid until run(), and the results after it.
  c10::ArrayRef<c10::IValue> arguments() const {
    return torch::jit::last(stack, schema().arguments().size());
  }
  c10::ArrayRef<c10::IValue> results() const { return torch::jit::last(stack, schema().returns().size()); }
  void run() const {
    op.redispatchBoxed(
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect), &stack);
  }
};

void run_with_values(const Intercepted& call);
void run_with_time_model(const Intercepted& call);
void start_time_model();

inline Stream& current_stream(at::Device gpu) {
  return stream_of(c10::cuda::getCurrentCUDAStream(gpu.index()), gpu.index());
}

// While it lives, operators are plain CPU code, below autograd, autocast and Python.
struct PlainCpuCode {
  c10::impl::ForceDispatchKeyGuard keys{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

inline bool is_list_of_tensors(const c10::IValue& value) {
  return value.isTensorList() || value.isOptionalTensorList();
}

template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!is_list_of_tensors(value)) return;
  for (const c10::IValue& element : value.toListRef()) for_each_tensor(element, visit);
}

// Gives a variable a value for as long as it lives.
template <typename Value>
class Scoped {
 public:
  Scoped(Value& variable, Value value)
      : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = std::move(before_); }

 private:
  Value& variable_;
  Value before_;
};

}  // namespace rebatch::simulator
