// Gives CUDA operators their values. The real one runs first, for its checks, strides and allocations. If it
// launched a kernel, the CPU then computes the operator, in its stream's order, and the results are copied
// in.
#include <set>

#include "tests/gpu/simulator/operators/twins.h"

namespace rebatch::simulator {
namespace {

// Set while a real operator runs, to the thread's launches when it began. The operators that it calls need no
// values, since its own results are computed from its arguments.
thread_local std::optional<std::int64_t> launches_at_start;
// Unless it reads one of their results, as to check an argument. This then starts it over.
struct NeedsInnerValues {};

template <typename Change>
c10::IValue with_tensors(const c10::IValue& value, const Change& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!is_list_of_tensors(value)) return value;
  c10::impl::GenericList changed(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) changed.push_back(with_tensors(element, change));
  return changed;
}

// Like a kernel's pointer, it does not keep the memory alive.
at::Tensor host_view(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.scalar_type());
  at::Tensor view = at::from_blob(bytes_at(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                                  tensor.scalar_type());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

// What lies on the CPU is copied, as a kernel's launch would, since the caller may change it before its turn.
c10::IValue as_argument(const c10::IValue& value) {
  if (value.isDevice()) return at::Device(at::kCPU);
  return with_tensors(value, [](const at::Tensor& tensor) {
    if (tensor.is_cuda()) return host_view(tensor);
    return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
  });
}

// The real operator has made those on the CPU itself.
c10::IValue as_result(const c10::IValue& value) {
  return with_tensors(
      value, [](const at::Tensor& tensor) { return tensor.is_cuda() ? host_view(tensor) : at::Tensor(); });
}

at::Tensor widened(const at::Tensor& tensor) {
  return at::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
}

void store(const c10::IValue& to, const c10::IValue& from) {
  if (to.isTensorList() && from.isTensorList()) {
    for (std::size_t index = 0; index < to.toListRef().size(); ++index) {
      store(to.toListRef()[index], from.toListRef().at(index));
    }
  } else if (to.isTensor() && from.isTensor()) {
    const at::Tensor &target = to.toTensor(), &source = from.toTensor();
    if (!target.defined() || !source.defined() || target.numel() == 0 || source.numel() == 0) return;
    target.copy_(source.reshape(target.sizes()));
  }
}

// Batch normalisation changes its statistics although its schema does not say so.
bool is_written(const c10::Argument& argument) {
  return (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
         argument.name() == "running_mean" || argument.name() == "running_var";
}

Twin twin_of(const c10::OperatorHandle& op) {
  static const Twins* twins = [] {
    auto* all = new Twins(plain_twins());
    all->merge(recurrent_twins());
    all->merge(attention_twins());
    return all;
  }();
  const auto found = twins->find(op.schema().name());
  return found == twins->end() ? nullptr : found->second;
}

// `targets` has the memory of each argument that is written; the call has a copy of what it held before.
void compute(HostCall call, const Stack& targets) {
  const PlainCpuCode plain;
  const Twin twin = twin_of(call.op);
  if (twin != nullptr) {
    for (c10::IValue& argument : call.arguments) argument = with_tensors(argument, widened);
  }
  const Stack results = twin != nullptr ? twin(call) : call.on_cpu();
  for (std::size_t index = 0; index < targets.size(); ++index) store(targets[index], call.arguments[index]);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const bool is_stored = twin == nullptr && call.op.schema().returns()[index].alias_info() != nullptr;
    if (!is_stored) store(call.results[index], results[index]);
  }
}

std::optional<at::Device> gpu_of(const Intercepted& call) {
  std::optional<at::Device> gpu;
  bool all_plain = true;
  for (const c10::IValue& argument : call.arguments()) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (!gpu && tensor.is_cuda()) gpu = tensor.device();
      all_plain &= tensor.layout() == at::kStrided && !tensor.is_nested();
    });
  }
  return all_plain ? gpu : std::nullopt;
}

// Such an operator launches nothing itself. Those that it calls must get values, since it copies them to
// another device, moves its arguments into them, or has no generator to pass on.
bool works_through_others(const Intercepted& call, at::Device gpu) {
  const std::string& name = call.schema().name();
  if (name == "aten::_cudnn_rnn_flatten_weight") return true;
  if (name == "aten::copy_") {
    const at::Tensor& from = call.arguments()[1].toTensor();
    return from.is_cuda() && (from.device() != gpu || !call.arguments()[0].toTensor().is_cuda());
  }
  return call.op.hasTag(at::Tag::nondeterministic_seeded) &&
         !call.op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
}

// The real operator would read back what a kernel wrote, mostly to size its result.
bool reads_back_a_kernels_result(const Intercepted& call) {
  static const std::set<std::string_view> kNames{"aten::nonzero",           "aten::_unique",
                                                 "aten::_unique2",          "aten::unique_dim",
                                                 "aten::bincount",          "aten::unique_consecutive",
                                                 "aten::repeat_interleave", "aten::equal"};
  return kNames.contains(call.schema().name());
}

void run_on_cpu_alone(const Intercepted& call, at::Device gpu) {
  const PlainCpuCode plain;
  const Scoped copies_get_values(launches_at_start, {});
  c10::cuda::getCurrentCUDAStream(gpu.index()).synchronize();
  const Stack given = torch::jit::pop(call.stack, call.arguments().size());
  HostCall host{call.op};
  at::Tensor out;
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (call.schema().arguments()[index].is_out()) out = given[index].toTensor();
    host.arguments.push_back(out.defined() ? at::empty({0}, out.scalar_type()) : as_argument(given[index]));
  }
  for (const c10::IValue& result : host.on_cpu()) {
    call.stack.push_back(with_tensors(result, [&](const at::Tensor& tensor) {
      return out.defined() ? out.resize_(tensor.sizes()).copy_(tensor) : tensor.to(gpu);
    }));
  }
}

Draw next_draw(const Intercepted& call, at::Device gpu) {
  at::Generator generator = at::globalContext().defaultGenerator(gpu);
  for (const c10::IValue& argument : call.arguments()) {
    if (argument.isGenerator() && argument.toGenerator().defined()) generator = argument.toGenerator();
  }
  if (!generator.device().is_cuda()) return {};  // the real operator will refuse it
  const std::lock_guard lock(generator.mutex());
  return {generator.current_seed(), generator.get_offset()};
}

void refuse_if_ordered() {
  static const std::int64_t refused = number_setting("FAKE_REFUSE");
  static std::atomic<std::int64_t> calls;
  if (refused > 0 && on_autograds_thread() && ++calls == refused) {
    C10_THROW_ERROR(OutOfMemoryError, "CUDA out of memory (injected on autograd's thread)");
  }
}

void run_real_operator(const Intercepted& call, const Stack& arguments) {
  const std::size_t below = call.stack.size() - arguments.size();
  try {
    const Scoped inner_operators_need_none(launches_at_start, std::optional(this_threads_work().launches));
    call.run();
  } catch (const NeedsInnerValues&) {
    call.stack.resize(below);
    call.stack.insert(call.stack.end(), arguments.begin(), arguments.end());
    call.run();
  }
}

void run_and_compute(const Intercepted& call, at::Device gpu) {
  Work& work = this_threads_work();
  const Scoped covered(work.gets_values, true);
  Stream& stream = current_stream(gpu);
  const auto& declared = call.schema().arguments();
  const Stack given = call.arguments().vec();
  const auto host = std::make_shared<HostCall>(HostCall{call.op, Stack(given.size())});
  const auto generator = call.schema().argumentIndexWithName("generator");
  if (generator || call.op.hasTag(at::Tag::nondeterministic_seeded)) host->draw = next_draw(call, gpu);

  // The real operator's own copies and fills are real, and may change what it is about to read.
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (!is_written(declared[index])) continue;
    const PlainCpuCode plain;
    in_order(stream, [host, index, before = as_argument(given[index])] {
      const PlainCpuCode also_plain;
      host->arguments[index] = with_tensors(before, [](const at::Tensor& tensor) { return tensor.clone(); });
    });
  }
  const std::int64_t launches = work.launches;
  run_real_operator(call, given);
  if (work.launches == launches) return;

  const PlainCpuCode plain;
  Stack targets(given.size());
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (is_written(declared[index])) {
      targets[index] = as_result(given[index]);
    } else {
      host->arguments[index] = as_argument(given[index]);
    }
  }
  if (generator) host->arguments[*generator] = host->draw.generator();
  for (const c10::IValue& result : call.results()) host->results.push_back(as_result(result));
  in_order(stream, [host, targets = std::move(targets)] { compute(*host, targets); });
}

}  // namespace

void run_with_values(const Intercepted& call) {
  const std::optional<at::Device> gpu = gpu_of(call);
  if (!gpu) return call.run();
  if (reads_back_a_kernels_result(call)) return run_on_cpu_alone(call, *gpu);
  if (launches_at_start && *launches_at_start < this_threads_work().launches &&
      call.schema().name() == "aten::_local_scalar_dense") {
    throw NeedsInnerValues();
  }
  if (launches_at_start || works_through_others(call, *gpu)) return call.run();
  refuse_if_ordered();
  run_and_compute(call, *gpu);
}

}  // namespace rebatch::simulator
