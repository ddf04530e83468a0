// Running a random op with CUDA's numbers, in place of the CPU's kernel.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace devcheck::sim {

// The call's tensors are on the host, and `generator` is a CUDA one. Returns false, and changes
// nothing, for a call that is left to the CPU's kernel: it is invalid, or we lack its algorithm.
bool draw_as_on_cuda(
    const c10::OperatorHandle& op, const at::Generator& generator, c10::Stack* stack);

// By how much CUDA advances the generator for such a call, or for one that is skipped.
uint64_t increment_for(const c10::OperatorHandle& op, int64_t elements);

}  // namespace devcheck::sim
