// A short way through the bridge for the commonest calls: dense tensors of one dtype on one device,
// to which no verdict applies. It saves boxing them, which takes the GIL twice for a tensor that
// only Python holds.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/calls/rules.h"
#include "sim/calls/verdicts.h"

namespace devcheck::sim {

// Registers a CUDA kernel that leaves all other calls to `boxed`. False if the op has no short way.
bool register_plain(
    const c10::OperatorHandle& op, const Rule& rule, const Verdicts& verdicts, bool is_pointwise,
    const c10::KernelFunction& boxed);

}  // namespace devcheck::sim
