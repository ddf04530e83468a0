// Telling the door what a boxed call touches, and what orders it.
#include "sim/bridge/bridge.h"
#include "sim/bridge/views.h"
#include "sim/device/pinned.h"
#include "sim/graphs/capture.h"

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
    Door& door, const Rule& rule, c10::ArrayRef<c10::IValue> arguments, const Operands& operands) {
  const bool is_copy = rule.wait == OpWait::kCopy && operands[0].tensor->numel() > 0;
  bool waits = rule.wait == OpWait::kUnwarned ||
               rule.waits(arguments, operands, {c10::kCUDA, door.device()});
  if (door.capture() && (waits || is_copy) && std::ranges::any_of(operands, [](const Operand& it) {
        return it.tensor->is_cpu() && !it.tensor->is_pinned();
      })) {
    if (uploads_are_constants && operands[0].tensor->is_cuda()) {
      return;
    }
    refuse_in_capture(door.capture(), Refusal::kPageableCopy, rule.label);
  }
  // CUDA's documents disagree on whether a download to pageable memory waits.
  if (is_copy && operands[0].tensor->is_cpu() && !door.capture()) {
    waits |= !is_direct(*operands[0].tensor, *operands[1].tensor);
  }
  if (waits) {
    door.host_waits();
  }
}

void declare_host_operand(
    Door& door, const Rule& rule, const Operands& operands, const Operand& operand, Use use) {
  const at::Tensor& tensor = *operand.tensor;
  const bool is_copy = rule.wait == OpWait::kCopy;
  if (is_copy &&
      (door.wants_rerun() || is_direct(tensor, *operands[1 - operand.argument].tensor))) {
    declare(door, tensor, use);
  } else if (tensor.has_storage()) {
    door.declare_on_host(tensor, use);
  }
}

void declare_results(Door& door, const c10::IValue& result) {
  if (result.isList()) {
    for (const c10::IValue& member : result.toListRef()) {
      declare_results(door, member);
    }
  } else if (result.isTensor() && result.toTensor().defined() && result.toTensor().is_cuda()) {
    if (!has_parts(result.toTensor())) {
      return door.declare_result(result.toTensor());
    }
    for (const at::Tensor& part : dense_parts(result.toTensor())) {
      door.declare_result(part);
    }
  }
}

}  // namespace

void declare(Door& door, const at::Tensor& tensor, Use use, bool is_exact) {
  if (!has_parts(tensor) && tensor.has_storage()) {
    return door.declare(tensor, use, is_exact);
  }
  for (const at::Tensor& part : dense_parts(tensor)) {
    door.declare(part, use, /*is_exact=*/false);  // an op may need only some of the parts
  }
}

void run_declared(
    Door& door, const c10::OperatorHandle& op, const Rule& rule, const Operands& operands,
    c10::Stack* stack, c10::function_ref<void()> kernel) {
  if (!rule.touches_data) {
    kernel();
    if (door.capture()) {
      place_results_in_pool(op, *stack);
    }
    return door.close();
  }
  const size_t base = stack->size() - rule.parameters.size();
  const auto arguments = c10::ArrayRef(*stack).slice(base);
  for (const Operand& operand : operands) {
    if (const c10::Device device = operand.tensor->device();
        device.is_cuda() && device.index() != door.device()) {
      door.reach_device(device.index());
    }
  }
  if (rule.may_wait) {
    declare_waits(door, rule, arguments, operands);
  }
  const bool ignores_self =
      rule.beta_argument >= 0 && arguments[rule.beta_argument].toScalar().equal(0);
  std::vector<at::Tensor> resizable;
  for (const Operand& operand : operands) {
    const Use use = rule.writes(arguments, operand.argument) ? Use::kWrite : Use::kRead;
    const at::Tensor& tensor = *operand.tensor;
    if (!tensor.is_cuda()) {
      declare_host_operand(door, rule, operands, operand, use);
    } else if (operand.argument == 0 && ignores_self) {
      continue;
    } else if (use == Use::kWrite && tensor.numel() == 0) {
      resizable.push_back(tensor);  // an out= that gets its size from the kernel
    } else {
      declare(door, tensor, use, rule.parameters[operand.argument].unlisted != Unlisted::kIndexed);
    }
  }
  if (door.wants_rerun()) {
    run_repeatably(door, op, rule, stack, kernel);
  } else {
    kernel();
  }
  for (const at::Tensor& tensor : resizable) {
    declare(door, tensor, Use::kWrite);
  }
  const auto& returns = op.schema().returns();
  for (size_t i = 0; i < returns.size(); ++i) {
    if (returns[i].alias_info() == nullptr) {
      declare_results(door, (*stack)[base + i]);
    }
  }
  door.close();
}

}  // namespace devcheck::sim
