// Running an op's CPU kernel in place of its CUDA kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/access/scope.h"
#include "sim/calls/rules.h"

namespace devcheck::sim {

// Holds the call on `stack` to `rule`, and returns the device that its results belong on.
c10::Device admit(const Rule& rule, c10::Stack* stack, const Operands& operands);

// Runs `kernel` for the call on `stack`, between telling the scope of its arguments and its
// results.
void run_declared(
    AccessScope& scope, const c10::OperatorHandle& op, const Rule& rule, const Operands& operands,
    c10::Stack* stack, c10::function_ref<void()> kernel);
void declare(AccessScope& scope, const at::Tensor& tensor, Use use, bool is_exact = true);
// For a captured op that has just run.
void place_results_in_pool(const c10::OperatorHandle& op, const c10::Stack& stack);
// For run_declared: runs `kernel` so that the scope can run it again, and a capture record it.
void run_repeatably(
    AccessScope& scope, const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack,
    c10::function_ref<void()> kernel);

// Runs `kernel(scope)` for an admitted call whose results belong on `device`.
template <typename Kernel>
void run_in_scope(
    const c10::OperatorHandle& op, const Rule& rule, c10::Device device, const Operands& operands,
    c10::Stack* stack, const Kernel& kernel, bool keeps_marks = false) {
  // A download is the work of the GPU that it comes from.
  for (size_t i = 0; i < operands.size() && !device.is_cuda(); ++i) {
    device = operands[i].tensor->device();
  }
  AccessScope scope(rule.label, device);
  if (keeps_marks) {
    scope.keep_marks();
  }
  if (scope.is_outermost()) {
    run_declared(scope, op, rule, operands, stack, [&] { kernel(scope); });
  } else {
    kernel(scope);
  }
}

// A call that the CPU's kernel must do in wider dtypes.
struct WideCall {
  c10::ScalarType varied;                // the dtype of its data, as against its indices
  std::vector<c10::ScalarType> results;  // an unlisted floating one gets `varied`
};

// Runs the kernel for `cpu_key` on views of the arguments, and puts the results on `device`.
void run_on_host(
    const AccessScope& scope, const c10::OperatorHandle& op, const Rule& rule,
    c10::DispatchKey cpu_key, c10::Device device, c10::Stack* stack,
    const std::optional<WideCall>& wide = std::nullopt);

// A kernel looks at the dtype last, so before it refuses one, any other error comes first. This
// raises those, by trying the CPU's kernel on copies.
void check_other_arguments(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKey cpu_key, c10::Device device,
    c10::ArrayRef<c10::IValue> arguments);

// For run_on_host: the arguments are on the host already.
void call_widened(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKeySet keys, const WideCall& wide,
    c10::Stack* stack);

void replace_zero_divisor(c10::ArrayRef<c10::IValue> arguments, c10::IValue& divisor);

at::MemoryFormat format_on_cuda(const Rule& rule, c10::ArrayRef<c10::IValue> arguments);
void lay_out(c10::IValue& result, at::MemoryFormat format);

// Under --keep-going, a kernel above autograd offers to move the arguments of a misplaced call, so
// that gradients find their way back. admit() accepts by naming the device and throwing. The
// exception carries nothing, because a dispatch mode in between turns it into Python's.
struct RetryOffer {
  bool is_open = false;
  std::optional<c10::Device> device;
};
inline thread_local RetryOffer retry_offer;

}  // namespace devcheck::sim
