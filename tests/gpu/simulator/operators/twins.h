#pragma once

#include <map>

#include "tests/gpu/simulator/operators/operators.h"

// A twin computes on the CPU what only CUDA has a kernel for.
namespace rebatch::simulator {

// The CUDA generator's state before an operator drew from it.
struct Draw {
  std::uint64_t seed = 0, offset = 0;

  // A CPU generator that depends on nothing else.
  at::Generator generator() const;
  // Ones with probability `keep`, and otherwise zeros.
  at::Tensor mask(at::IntArrayRef sizes, double keep) const;
};

// An operator's call, with every tensor on the CPU.
struct HostCall {
  c10::OperatorHandle op;
  Stack arguments;
  Stack results;  // the memory of those that the real operator returned
  Draw draw;

  bool has(std::string_view name) const { return op.schema().argumentIndexWithName(name).has_value(); }
  const c10::IValue& operator[](std::string_view name) const;
  // Undefined for None.
  at::Tensor tensor(std::string_view name) const;
  // Runs the operator's own CPU kernel.
  Stack on_cpu() const;
};

// A twin gets floats in place of 16 bits, as a kernel computes in them. It returns the operator's results in
// order, and may leave out those at the end or give an undefined tensor for one.
using Twin = Stack (*)(const HostCall&);
using Twins = std::map<std::string_view, Twin>;  // by name, for all of its overloads

Twins plain_twins();
Twins recurrent_twins();
Twins attention_twins();

}  // namespace rebatch::simulator
