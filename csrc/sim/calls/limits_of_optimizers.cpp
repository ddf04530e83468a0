// A fused optimizer's kernel walks a parameter, its gradient and its state with one flat index.
#include "sim/calls/limits.h"

namespace devcheck::sim::limits {
namespace {

bool lies_like(const at::Tensor& tensor, const at::Tensor& model) {
  bool is_alike = tensor.sizes() == model.sizes();
  for (int64_t dim = 0; is_alike && dim < model.dim(); ++dim) {
    is_alike = model.size(dim) == 1 || tensor.stride(dim) == model.stride(dim);
  }
  return is_alike;
}

// The first `lists` arguments have one tensor for each parameter.
void check_layouts(const Call& call, size_t lists, std::string (*words)()) {
  const c10::ArrayRef<c10::IValue> parameters = call.arguments[0].toListRef();
  for (const Operand& operand : call.operands) {
    if (operand.argument >= lists || operand.member >= std::ssize(parameters)) {
      continue;
    }
    const at::Tensor &tensor = *operand.tensor, &parameter = parameters[operand.member].toTensor();
    if (!tensor.is_non_overlapping_and_dense()) {
      call.refuse(
          words(), c10::str("parameter ", operand.member, " or its gradient has gaps or overlaps"),
          "make it contiguous, or leave out fused=True");
    }
    if (!lies_like(tensor, parameter)) {
      call.refuse(
          words(),
          c10::str(
              "`", call.schema.arguments()[operand.argument].name(), "[", operand.member,
              "]` has sizes ", tensor.sizes(), " and strides ", tensor.strides(),
              ", but its parameter has ", parameter.sizes(), " and ", parameter.strides()),
          "change the model's memory format before the optimizer's first step, convert a loaded "
          "state to it, or leave out fused=True");
    }
  }
}

std::string must_match(const char* lists) {
  return c10::str(lists, " must have same dtype, device, and layout");
}

void adam(const Call& call) {
  if (call["amsgrad"].toBool()) {
    return check_layouts(call, 5, [] {
      return must_match("params, grads, exp_avgs, exp_avg_sqs, and max_exp_avg_sqs");
    });
  }
  check_layouts(call, 4, [] { return must_match("params, grads, exp_avgs, and exp_avg_sqs"); });
}

void adagrad(const Call& call) {
  check_layouts(call, 3, [] { return must_match("params, grads, and state_sums"); });
}

void sgd(const Call& call) {
  if (call["momentum_buffer_list"].toListRef().empty()) {
    return check_layouts(call, 2, [] {
      return failed_check("at::native::check_fast_path_restrictions({params, grads})");
    });
  }
  check_layouts(call, 3, [] {
    return failed_check(
        "at::native::check_fast_path_restrictions( {params, grads, momentum_buffer_list})");
  });
}

}  // namespace

std::vector<Limit> of_optimizers() {
  return {
      {{"_fused_adam_", "_fused_adamw_"}, adam},
      {{"_fused_adagrad_"}, adagrad},
      {{"_fused_sgd_"}, sgd}};
}

}  // namespace devcheck::sim::limits
