// The host code of another library's CUDA kernel, which knows what that kernel takes and refuses.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/calls/rules.h"

namespace devcheck::sim {

// Raises, unless the run keeps going.
void report_refused_by_library(
    const std::string& op, const std::string& words, const std::vector<ReportedOperand>& operands);

// Runs it up to its first launch, which is judged, and raises what it raises. Calls of a form that
// has passed are not tried again. Returns whether a misplaced argument was reported.
bool consult_host_code(
    const c10::OperatorHandle& op, const Rule& rule, c10::ArrayRef<c10::IValue> arguments);

// For a kernel with no CPU counterpart. Its launches are judged, and then skipped or not simulated.
void run_host_code(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack);

}  // namespace devcheck::sim
