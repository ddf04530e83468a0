// Running an op's CPU kernel in place of its CUDA kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/bridge/rules.h"

namespace devcheck::sim {

// Holds the call on `stack` to `rule`, and returns the device that its results belong on.
c10::Device admit(const Rule& rule, c10::Stack* stack, const Operands& operands);

// Runs the kernel for `cpu_key` on views of the arguments, and puts the results on `device`.
void run_on_host(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKey cpu_key, c10::Device device,
    c10::Stack* stack);

// The same step for arguments that are already on the host, supplying dtypes that only CUDA has.
void call_widening(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKeySet keys, c10::Stack* stack);

// Thrown by a placement error under --keep-going to a caller above autograd that offered to move
// the arguments, so that gradients find their way back.
struct RetryOn {
  c10::Device device;
};
inline thread_local bool retry_is_offered = false;

}  // namespace devcheck::sim
