// Telling the scope what a boxed call touches, and what orders it.
#include "sim/access/capture.h"
#include "sim/access/timing.h"
#include "sim/bridge/bridge.h"
#include "sim/calls/costs.h"
#include "sim/calls/indexed.h"
#include "sim/calls/views.h"
#include "sim/storage/accounts.h"
#include "sim/storage/pinned.h"

namespace devcheck::sim {
namespace {

// Whether a copy goes straight between the device and this pinned tensor. Otherwise the host
// stages it, and is done with the tensor when the call returns.
bool is_direct(const at::Tensor& host, const at::Tensor& other) {
  if (has_parts(host) || has_parts(other) || !is_pinned(host.storage().data())) {
    return false;
  }
  const bool is_one_run = host.dtype() == other.dtype() && host.sizes() == other.sizes() &&
                          host.strides() == other.strides() && host.is_non_overlapping_and_dense();
  return is_one_run || (host.is_contiguous() && host.numel() == other.numel());
}

void declare_waits(
    AccessScope& scope, const Rule& rule, c10::ArrayRef<c10::IValue> arguments,
    const Operands& operands) {
  const bool is_copy = rule.wait == OpWait::kCopy && operands[0].tensor->numel() > 0;
  bool waits = rule.wait == OpWait::kUnwarned ||
               rule.waits(arguments, operands, {c10::kCUDA, scope.device()});
  if (scope.capture() && (waits || is_copy) && std::ranges::any_of(operands, [](const Operand& it) {
        return it.tensor->is_cpu() && !it.tensor->is_pinned();
      })) {
    if (uploads_are_constants && operands[0].tensor->is_cuda()) {
      return;
    }
    refuse_in_capture(scope.capture(), Refusal::kPageableCopy, rule.label);
  }
  // CUDA's documents disagree on whether a download to pageable memory waits.
  if (is_copy && operands[0].tensor->is_cpu() && !scope.capture()) {
    waits |= !is_direct(*operands[0].tensor, *operands[1].tensor);
  }
  if (waits) {
    scope.host_waits();
  }
}

void declare_host_operand(
    AccessScope& scope, const Rule& rule, const Operands& operands, const Operand& operand,
    Use use) {
  const at::Tensor& tensor = *operand.tensor;
  const bool is_copy = rule.wait == OpWait::kCopy;
  if (is_copy &&
      (scope.wants_rerun() || is_direct(tensor, *operands[1 - operand.argument].tensor))) {
    declare(scope, tensor, use);
  } else if (tensor.has_storage()) {
    scope.declare_on_host(tensor, use);
  }
}

void declare_indexed(AccessScope& scope, const Rule& rule, c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const Use use = rule.writes_atomically      ? Use::kAtomic
                  : rule.writes(arguments, 0) ? Use::kWrite
                                              : Use::kRead;
  const auto pieces =
      scope.is_checked_for_races() ? indexed_pieces(scope, rule, arguments) : nullptr;
  if (pieces == nullptr && self.is_cuda()) {
    declare(scope, self, use, /*is_exact=*/false);
  } else if (pieces != nullptr && !pieces->shifts.empty()) {
    Footprint footprint = Footprint::of(self, use, /*is_exact=*/false);
    footprint.pieces = pieces;
    scope.declare(std::move(footprint));
  }
}

void declare_results(AccessScope& scope, const c10::IValue& result) {
  if (result.isList()) {
    for (const c10::IValue& member : result.toListRef()) {
      declare_results(scope, member);
    }
  } else if (result.isTensor() && result.toTensor().defined() && result.toTensor().is_cuda()) {
    if (!has_parts(result.toTensor())) {
      return scope.declare_result(result.toTensor());
    }
    for (const at::Tensor& part : dense_parts(result.toTensor())) {
      scope.declare_result(part);
    }
  }
}

}  // namespace

void declare(AccessScope& scope, const at::Tensor& tensor, Use use, bool is_exact) {
  if (!has_parts(tensor) && tensor.has_storage()) {
    return scope.declare(tensor, use, is_exact);
  }
  for (const at::Tensor& part : dense_parts(tensor)) {
    scope.declare(part, use, /*is_exact=*/false);  // an op may need only some of the parts
  }
}

void run_declared(
    AccessScope& scope, const c10::OperatorHandle& op, const Rule& rule, const Operands& operands,
    c10::Stack* stack, c10::function_ref<void()> kernel) {
  if (!rule.touches_data) {
    kernel();
    if (scope.capture()) {
      place_results_in_pool(op, *stack);
    }
    return scope.close();
  }
  const size_t base = stack->size() - rule.parameters.size();
  const auto arguments = c10::ArrayRef(*stack).slice(base);
  for (const Operand& operand : operands) {
    if (const c10::Device device = operand.tensor->device();
        device.is_cuda() && device.index() != scope.device()) {
      scope.reach_device(device.index());
    }
  }
  if (rule.may_wait) {
    declare_waits(scope, rule, arguments, operands);
  }
  const bool skips_self = rule.ignores_self(arguments) || rule.indexing != Indexing::kUnknown;
  std::vector<at::Tensor> resizable;
  for (const Operand& operand : operands) {
    const Use use = rule.writes(arguments, operand.argument) ? Use::kWrite : Use::kRead;
    const at::Tensor& tensor = *operand.tensor;
    if (!tensor.is_cuda()) {
      declare_host_operand(scope, rule, operands, operand, use);
    } else if (operand.argument == 0 && skips_self) {
      continue;
    } else if (use == Use::kWrite && tensor.numel() == 0) {
      resizable.push_back(tensor);  // an out= that gets its size from the kernel
    } else {
      declare(scope, tensor, use, rule.parameters[operand.argument].unlisted != Unlisted::kIndexed);
    }
  }
  if (rule.indexing != Indexing::kUnknown) {  // last, since its indices must have arrived
    declare_indexed(scope, rule, arguments);
  }
  // What is not counted as CUDA's memory is not CUDA's work either.
  std::optional<CostOfCall> cost;
  if (is_timing && !is_timing_muted && !Uncounted::is_on()) {
    cost.emplace(rule, arguments);
  }
  if (scope.wants_rerun()) {
    run_repeatably(scope, op, rule, stack, kernel);
  } else {
    kernel();
  }
  for (const at::Tensor& tensor : resizable) {
    declare(scope, tensor, Use::kWrite);
  }
  const auto& returns = op.schema().returns();
  for (size_t i = 0; i < returns.size(); ++i) {
    if (returns[i].alias_info() == nullptr) {
      declare_results(scope, (*stack)[base + i]);
    }
  }
  if (cost) {
    scope.takes(cost->given(c10::ArrayRef(*stack).slice(base)), current_blame());
  }
  scope.close();
}

}  // namespace devcheck::sim
