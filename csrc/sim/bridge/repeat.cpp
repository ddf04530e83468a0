// Making a boxed call in such a way that it can be made again, as a graph does.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/full_like.h>

#include "sim/access/capture.h"
#include "sim/bridge/bridge.h"
#include "sim/calls/views.h"
#include "sim/flaws/shadows.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

// The results that the op made, as against the arguments that it hands back.
std::vector<at::Tensor> new_results(const c10::OperatorHandle& op, const c10::Stack& stack) {
  const auto& returns = op.schema().returns();
  std::vector<at::Tensor> made;
  for (const Operand& result : find_operands(torch::jit::last(stack, returns.size()))) {
    if (returns[result.argument].alias_info() == nullptr) {
      std::ranges::move(dense_parts(*result.tensor), std::back_inserter(made));
    }
  }
  return made;
}

// For integers that must fit one another, as repeat_interleave's counts must fit its output_size.
bool make_results_from_meta(
    const c10::OperatorHandle& op, c10::Stack call, c10::DeviceIndex device, c10::Stack* stack) {
  const auto is_integer = [](const Operand& it) {
    return it.tensor->is_cuda() && c10::isIntegralType(it.tensor->scalar_type(), false);
  };
  const Operands operands = find_operands(call);
  if (op.schema().hasAnyAliasInfo() || operands.empty() ||
      !std::ranges::all_of(operands, is_integer)) {
    return false;
  }
  const size_t count = call.size();
  try {
    for (c10::IValue& argument : call) {
      map_tensors(argument, [](const at::Tensor& tensor) { return tensor.to(c10::kMeta); });
    }
    op.callBoxed(call);
  } catch (const std::exception&) {
    discard_python_error();
    return false;
  }
  torch::jit::drop(*stack, count);
  for (c10::IValue& result : call) {
    map_tensors(result, [device](const at::Tensor& tensor) {
      return at::full_like(tensor, 0, tensor.options().device(c10::kCUDA, device));
    });
    stack->push_back(std::move(result));
  }
  return true;
}

// A GPU runs nothing during a capture, so inputs may hold anything, such as indices out of range.
// We run the op to learn its results' shapes. If it fails, harmless values show whether those did
// it.
void run_for_shapes(
    AccessScope& scope, const c10::OperatorHandle& op, const Rule& rule, const c10::Stack& call,
    c10::Stack* stack, c10::function_ref<void()> kernel) {
  const size_t base = stack->size() - call.size();
  const auto start_again = [&] {
    stack->resize(base);
    stack->insert(stack->end(), call.begin(), call.end());
    scope.rewind_draws();
  };
  for (int attempt = 0; attempt < 3; ++attempt) {
    try {
      for (size_t i = 0; attempt > 0 && i < call.size(); ++i) {
        map_tensors((*stack)[base + i], [&](const at::Tensor& tensor) {
          const bool stays = rule.writes(call, i) || !tensor.is_cuda() || has_parts(tensor);
          const double value = tensor.is_floating_point() ? 0.5 : attempt - 1;
          return stays ? tensor : at::full_like(tensor, value);
        });
      }
      return kernel();
    } catch (const std::exception&) {
      if (scope.capture()->is_spoilt()) {
        throw;
      }
      discard_python_error();
      start_again();
    }
  }
  if (!make_results_from_meta(op, call, scope.device(), stack)) {
    kernel();
  }
}

}  // namespace

void place_results_in_pool(const c10::OperatorHandle& op, const c10::Stack& stack) {
  for (const at::Tensor& result : new_results(op, stack)) {
    Block* block = block_of(result.storage());
    if (const auto pool = block && block->pooled ? block->pooled->pool.lock() : nullptr) {
      pool->place(*block);
    }
  }
}

void run_repeatably(
    AccessScope& scope, const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack,
    c10::function_ref<void()> kernel) {
  c10::Stack call = torch::jit::last(*stack, rule.parameters.size()).vec();
  if (scope.capture()) {
    for (const Operand& operand : find_operands(call)) {
      if (has_parts(*operand.tensor) && rule.writes(call, operand.argument)) {
        report_not_simulated(rule.name, "changing a sparse or nested tensor in a CUDA graph");
      }
    }
    run_for_shapes(scope, op, rule, call, stack, kernel);
    place_results_in_pool(op, *stack);
  } else {
    kernel();
  }
  std::vector<at::Tensor> results = new_results(op, *stack);
  for (at::Tensor& result : results) {
    result = frozen(result);
  }
  for (c10::IValue& argument : call) {
    map_tensors(argument, [&](const at::Tensor& tensor) {
      // A launch takes a CPU scalar by value.
      const bool is_copied = tensor.is_cpu() && (rule.wait != OpWait::kCopy ||
                                                 (scope.capture() && !tensor.is_pinned()));
      return is_number(tensor) ? tensor : is_copied ? tensor.clone() : frozen(tensor);
    });
  }
  scope.rerun_with([op, call = std::move(call), results = std::move(results)] {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    c10::Stack again = call;
    op.callBoxed(again);
    const auto fresh = new_results(op, again);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].copy_(fresh.at(i));
      if (has_marks(fresh[i]) && can_have_marks(results[i]) &&
          results[i].strides() == fresh[i].strides()) {
        set_shadow(results[i], find_shadow(fresh[i]));
      }
    }
  });
}

}  // namespace devcheck::sim
