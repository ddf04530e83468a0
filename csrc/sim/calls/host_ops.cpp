#include "sim/calls/host_ops.h"

#include <ATen/record_function.h>

#include "sim/calls/views.h"
#include "sim/core/fork_safe.h"
#include "sim/storage/pinned_races.h"

namespace devcheck::sim {
namespace {

// Filled at start-up.
using HostRules = std::unordered_map<c10::OperatorName, const Rule*>;

bool is_on_host(const Operand& operand) {
  return is_plain_cpu(*operand.tensor);
}

std::unique_ptr<at::ObserverContext> before_op(const at::RecordFunction& call) {
  if (!is_any_pinned_in_flight() ||
      !std::ranges::any_of(find_operands(call.inputs()), is_on_host)) {
    return nullptr;
  }
  if (const Rule* rule = host_rule_of(call)) {
    check_host_op(*rule, call.inputs());
  }
  return nullptr;
}

// The profiler's hook sees every thread, in inference mode too, and costs nothing while it is off.
void set_watching(bool is_on) {
  static const at::CallbackHandle hook = at::addGlobalCallback(
      at::RecordFunctionCallback(before_op).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  is_on ? at::reenableCallback(hook) : at::disableCallback(hook);
}

}  // namespace

const Rule* host_rule_of(const at::RecordFunction& call) {
  const HostRules& rules = immortal<HostRules>();
  const auto name = call.operator_name();
  const auto found = name ? rules.find(*name) : rules.end();
  const bool fits =
      found != rules.end() && found->second->parameters.size() == call.inputs().size();
  return fits ? found->second : nullptr;
}

bool is_plain_cpu(const at::Tensor& tensor) {
  using c10::DispatchKey;
  const c10::DispatchKeySet keys = tensor.key_set();
  return keys.has(DispatchKey::CPU) && !keys.has(DispatchKey::Python) &&
         !keys.has(DispatchKey::Functionalize) && !keys.has(DispatchKey::ZeroTensor) &&
         !has_parts(tensor) && tensor.has_storage();
}

// A composite op is left out, since the ops that it calls are seen.
void watch_on_host(const c10::OperatorHandle& op, const Rule& rule) {
  on_pinned_in_flight = set_watching;
  if (op.hasKernelForDispatchKey(c10::DispatchKey::CPU) || rule.name == "aten::copy_") {
    immortal<HostRules>()[op.operator_name()] = &rule;
  }
}

void check_host_op(const Rule& rule, c10::ArrayRef<c10::IValue> arguments) {
  const Operands operands = find_operands(arguments);
  // With a CUDA operand, it declares what it touches to its scope.
  if (!rule.touches_data || is_in_scope() || !std::ranges::all_of(operands, is_on_host)) {
    return;
  }
  for (const auto& [tensor, argument, member] : operands) {
    if (tensor->numel() > 0 && is_in_flight(tensor->storage())) {
      const Use use = rule.writes(arguments, argument) ? Use::kWrite : Use::kRead;
      const bool is_exact = rule.parameters[argument].unlisted != Unlisted::kIndexed;
      check_host_access(
          tensor->storage(), Footprint::of(*tensor, use, is_exact).by_host(current_site()));
    }
  }
}

}  // namespace devcheck::sim
