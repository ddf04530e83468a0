#include "sim/shapes/skipping.h"

#include <ATen/EmptyTensor.h>

#include "sim/calls/views.h"
#include "sim/core/registration.h"
#include "sim/shapes/host_call.h"

namespace devcheck::sim {
namespace {

class SkippingKernel final : public c10::OperatorKernel {
 public:
  SkippingKernel(const c10::OperatorHandle& op, const Rule& rule)
      : rule_(rule), kernel_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    run_or_skip(op, rule_, stack, [&] { kernel_.callBoxed(op, keys, stack); });
  }

 private:
  const Rule& rule_;
  const c10::SafeKernelFunction kernel_;
};

// For ops that make a host tensor after the model of their first argument.
class LikenessKernel final : public c10::OperatorKernel {
 public:
  explicit LikenessKernel(const c10::OperatorHandle& op)
      : pins_(op.schema().name() == "aten::_pin_memory"),
        kernel_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const size_t count = op.schema().arguments().size();
    const at::Tensor self = torch::jit::peek(*stack, 0, count).toTensor();
    const auto is_large = [](const at::Tensor& it) {
      return is_plain_cpu(it) && it.nbytes() > largest_real(it.scalar_type());
    };
    const auto mark = lineage.bridging < 0 && is_large(self) ? find_made_up(self) : std::nullopt;
    if (mark && pins_) {
      torch::jit::drop(*stack, count);
      stack->emplace_back(
          at::Tensor(
              at::detail::empty_strided_cpu(
                  self.sizes(), self.strides(), self.scalar_type(), /*pin_memory=*/true)));
    } else {
      kernel_.callBoxed(op, keys, stack);
    }
    if (const at::Tensor& result = stack->back().toTensor(); mark && is_large(result)) {
      set_made_up(result.storage(), MadeUp{true, pins_ ? mark->placeholder : std::nullopt});
    }
  }

 private:
  const bool pins_;
  const c10::SafeKernelFunction kernel_;
};

}  // namespace

void leave_likenesses_unbacked() {
  for (const char* name : {"empty_like", "new_empty", "new_empty_strided", "_pin_memory"}) {
    const c10::OperatorHandle op = find_op(std::string("aten::") + name).value();
    register_functor<LikenessKernel>(op, c10::DispatchKey::CPU, op);
  }
}

void run_or_skip(
    const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack,
    c10::function_ref<void()> kernel) {
  const auto is_made_up = [](const Operand& it) { return find_made_up(*it.tensor).has_value(); };
  const auto is_dense = [](const Operand& it) { return !has_parts(*it.tensor); };
  if (Computing::is_on) {
    return kernel();
  }
  const Operands operands = find_operands(torch::jit::last(*stack, rule.parameters.size()));
  if (std::ranges::all_of(operands, is_dense) &&
      (lineage.bridging >= 0 || std::ranges::any_of(operands, is_made_up))) {
    return HostCall(op, rule, stack).run(kernel);
  }
  kernel();
}

void skip_when_large(const c10::OperatorHandle& op, const Rule& rule) {
  using c10::DispatchKey;
  const bool is_view = std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  const bool has_kernel =
      op.hasKernelForDispatchKey(DispatchKey::CPU) ||
      op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
      op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
  const bool has_no_work = rule.name.starts_with("aten::set_") || rule.name.ends_with("zerotensor");
  if (has_kernel && !is_view && !has_no_work) {
    register_functor<SkippingKernel>(op, DispatchKey::CPU, op, rule);
  }
}

}  // namespace devcheck::sim
