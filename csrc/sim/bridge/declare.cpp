// Telling the door what a boxed call touches, and how to make the call again.
#include <ATen/core/LegacyTypeDispatch.h>

#include "sim/bridge/bridge.h"
#include "sim/bridge/views.h"

namespace devcheck::sim {
namespace {

// The results that the op made, as against the arguments that it hands back.
std::vector<at::Tensor> new_results(c10::ArrayRef<c10::IValue> results, const c10::Stack& call) {
  const Operands given = find_operands(call);
  std::vector<at::Tensor> made;
  for (const Operand& result : find_operands(results)) {
    if (std::ranges::none_of(
            given, [&](const Operand& each) { return each.tensor->is_same(*result.tensor); })) {
      made.push_back(*result.tensor);
    }
  }
  return made;
}

}  // namespace

void declare(Door& door, const at::Tensor& tensor, bool is_written) {
  for (const at::Tensor& part : dense_parts(tensor)) {
    door.declare(Footprint::of(part), is_written);
  }
}

void run_declared(
    Door& door, const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack,
    c10::function_ref<void()> kernel) {
  const size_t base = stack->size() - rule.parameters.size();
  const c10::Stack call(stack->begin() + static_cast<ptrdiff_t>(base), stack->end());
  if (!rule.touches_data) {
    kernel();
    return door.close();
  }
  std::vector<at::Tensor> resizable;
  for (const Operand& operand : find_operands(call)) {
    const bool is_written = rule.writes(call, operand.argument);
    const at::Tensor& tensor = *operand.tensor;
    if (is_written && tensor.numel() == 0) {
      resizable.push_back(tensor);  // an out= that gets its size from the kernel
    } else if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      declare(door, tensor, is_written);
    }
  }
  kernel();
  const auto results = new_results(c10::ArrayRef(*stack).slice(base), call);
  for (const auto* written : {&std::as_const(resizable), &results}) {
    for (const at::Tensor& tensor : *written) {
      declare(door, tensor, /*is_written=*/true);
    }
  }
  door.rerun_with([op, call, results] {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    c10::Stack again = call;
    op.callBoxed(again);
    const auto fresh = new_results(again, call);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].copy_(fresh.at(i));
    }
  });
  door.close();
}

}  // namespace devcheck::sim
