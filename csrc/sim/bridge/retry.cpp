// --keep-going above autograd. The bridge can run a misplaced call as it is, but the gradients
// would then come back on the wrong device. Here the arguments are moved with .to(), which
// autograd records.
#include <c10/util/ScopeExit.h>

#include "sim/bridge/bridge.h"
#include "sim/bridge/kernels.h"
#include "sim/calls/views.h"
#include "sim/core/registration.h"

namespace devcheck::sim {
namespace {

constexpr auto kKey = c10::DispatchKey::AutogradCUDA;

bool needs_offer(const Operands& operands) {
  const auto differs = [&](const Operand& operand) {
    return operand.tensor->device() != operands.front().tensor->device();
  };
  return c10::GradMode::is_enabled() && !retry_offer.is_open &&
         std::ranges::any_of(operands, differs) &&
         std::ranges::any_of(
             operands, [](const Operand& o) { return o.tensor->requires_grad(); }) &&
         std::ranges::none_of(operands, [](const Operand& o) {
           return o.tensor->unsafeGetTensorImpl()->is_python_dispatch();
         });
}

void move_to(c10::Device device, c10::IValue& argument) {
  map_tensors(argument, [&](const at::Tensor& tensor) {
    // Non-blocking upwards only, where it adds no host wait to the report and pins nothing.
    const bool is_non_blocking = device.is_cuda();
    return is_number(tensor) ? tensor : tensor.to(tensor.options().device(device), is_non_blocking);
  });
}

class Retry final : public c10::OperatorKernel {
 public:
  explicit Retry(const c10::OperatorHandle& op)
      : autograd_(op.getComputedKernelForDispatchKey(kKey)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const auto& parameters = op.schema().arguments();
    const auto arguments = torch::jit::last(*stack, parameters.size());
    if (!needs_offer(find_operands(arguments))) {
      return autograd_.callBoxed(op, keys, stack);
    }
    const size_t base = stack->size() - parameters.size();
    c10::Stack call(arguments.begin(), arguments.end());
    try {
      retry_offer = {true, std::nullopt};
      const auto withdraw = c10::make_scope_exit([] { retry_offer.is_open = false; });
      autograd_.callBoxed(op, keys, stack);
    } catch (const std::exception&) {
      if (!retry_offer.device) {
        throw;
      }
      discard_python_error();
      c10::Device device = *retry_offer.device;
      // An argument that is written stays where it is, so that the write is kept.
      for (const Operand& operand : find_operands(call)) {
        const c10::AliasInfo* alias = parameters[operand.argument].alias_info();
        if (alias != nullptr && alias->isWrite()) {
          device = operand.tensor->device();
          break;
        }
      }
      for (c10::IValue& argument : call) {
        move_to(device, argument);
      }
      stack->resize(base);
      stack->insert(stack->end(), call.begin(), call.end());
      op.callBoxed(stack);
    }
  }

 private:
  const c10::SafeKernelFunction autograd_;
};

}  // namespace

void offer_retries(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto op = find_op(name);
    if (op && op->hasKernelForDispatchKey(c10::DispatchKey::Autograd) &&
        !op->hasKernelForDispatchKey(kKey) &&
        !op->isKernelFallthroughKernel(c10::DispatchKey::Autograd)) {
      register_functor<Retry>(*op, kKey, *op);
    }
  }
}

}  // namespace devcheck::sim
