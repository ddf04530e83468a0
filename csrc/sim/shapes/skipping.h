// --shapes-only: leaving out the work of ops on large tensors. It happens at the CPU's kernels,
// which both the bridge and a model that is still on the host reach.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/calls/rules.h"

namespace devcheck::sim {

// Runs `kernel` for the call on `stack`, whose tensors are on the host, or makes up its results.
void run_or_skip(
    const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack,
    c10::function_ref<void()> kernel);

// A large host tensor that is made like a made-up one, as an offloaded optimizer's state is, then
// takes no memory either.
void leave_likenesses_unbacked();

// Puts that around the CPU kernel of an ATen op. `rule` must live for ever.
void skip_when_large(const c10::OperatorHandle& op, const Rule& rule);

}  // namespace devcheck::sim
