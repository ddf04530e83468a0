// Dtypes that only CUDA's kernel has: the CPU computes in a wider one, and the result is narrowed.
#include "sim/bridge/bridge.h"

namespace devcheck::sim {
namespace {

at::ScalarType wider(at::ScalarType dtype) {
  if (dtype == at::kBool) {
    return at::kByte;
  }
  if (c10::isIntegralType(dtype, /*includeBool=*/false)) {
    return at::kDouble;
  }
  return c10::isComplexType(dtype) ? at::kComplexFloat : at::kFloat;
}

// Half and complex half go together: an FFT or `abs` turns one into the other.
bool is_like(at::ScalarType dtype, at::ScalarType narrow) {
  return c10::toRealValueType(dtype) == c10::toRealValueType(narrow);
}

at::ScalarType narrowed(at::ScalarType result, at::ScalarType narrow) {
  const at::ScalarType real = c10::toRealValueType(narrow);
  if (result == wider(real)) {
    return real;
  }
  return result == at::kComplexFloat && real == at::kHalf ? at::kComplexHalf : result;
}

bool is_dtype(const c10::Argument& argument) {
  return argument.name() == "dtype";
}

std::optional<at::ScalarType> find_narrow_dtype(
    const c10::OperatorHandle& op, const Rule& rule, c10::ArrayRef<c10::IValue> arguments) {
  for (const Operand& operand : find_operands(arguments)) {
    if (has(rule.cuda_only_dtypes, operand.tensor->scalar_type())) {
      return operand.tensor->scalar_type();
    }
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_dtype(op.schema().arguments()[i]) && arguments[i].isInt() &&
        has(rule.cuda_only_dtypes, arguments[i].toScalarType())) {
      return arguments[i].toScalarType();
    }
  }
  return std::nullopt;
}

void call_widened(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKeySet keys,
    at::ScalarType narrow, c10::Stack& call) {
  std::vector<std::pair<at::Tensor, at::Tensor>> written;  // the argument, and its wide copy
  bool promotes = false;  // whether a wider input or dtype decides the result's dtype
  const auto widen = [&](const at::Tensor& tensor, bool is_written) {
    const bool is_narrow = tensor.defined() && is_like(tensor.scalar_type(), narrow);
    const at::Tensor wide = is_narrow ? tensor.to(wider(tensor.scalar_type())) : tensor;
    promotes |= !is_narrow && tensor.defined() && tensor.dim() > 0 &&
                (tensor.is_floating_point() || tensor.is_complex());
    if (is_written) {
      written.emplace_back(tensor, wide);
    }
    return wide;
  };
  for (size_t i = 0; i < call.size(); ++i) {
    if (call[i].isTensor()) {
      call[i] = widen(call[i].toTensor(), rule.parameters[i].is_written);
    } else if (call[i].isTensorList()) {
      std::vector<at::Tensor> members = call[i].toTensorVector();
      for (at::Tensor& member : members) {
        member = widen(member, rule.parameters[i].is_written);
      }
      call[i] = members;
    } else if (is_dtype(op.schema().arguments()[i]) && call[i].isInt()) {
      promotes = !is_like(call[i].toScalarType(), narrow);
      call[i] = promotes ? call[i].toScalarType() : wider(call[i].toScalarType());
    }
  }
  op.redispatchBoxed(keys, &call);
  for (const auto& [argument, wide] : written) {
    if (!argument.is_same(wide)) {
      (argument.sizes() == wide.sizes() ? argument : argument.resize_(wide.sizes())).copy_(wide);
    }
  }
  for (c10::IValue& result : call) {
    if (!result.isTensor() || !result.toTensor().defined()) {
      continue;
    }
    const at::Tensor tensor = result.toTensor();
    const auto output = std::ranges::find_if(
        written, [&](const auto& pair) { return pair.second.is_same(tensor); });
    if (output != written.end()) {
      result = output->first;
    } else if (!promotes) {
      result = tensor.to(narrowed(tensor.scalar_type(), narrow));
    }
  }
}

}  // namespace

void call_widening(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKeySet keys, c10::Stack* stack) {
  const size_t count = rule.parameters.size(), base = stack->size() - count;
  c10::IValue* arguments = stack->data() + base;
  // CUDA's softmax converts as it goes; the CPU's refuses to.
  if (rule.half_to_float_argument >= 0 && arguments[rule.half_to_float_argument].toBool()) {
    arguments[0] = arguments[0].toTensor().to(at::kFloat);
    arguments[rule.half_to_float_argument] = false;
  } else if (rule.input_dtype_argument >= 0 && !rule.parameters.back().is_written) {
    const at::ScalarType wanted = arguments[rule.input_dtype_argument].toScalarType();
    arguments[rule.input_dtype_argument] = arguments[0].toTensor().scalar_type();
    op.redispatchBoxed(keys, stack);
    stack->back() = stack->back().toTensor().to(wanted);
    return;
  }

  const auto narrow = rule.cuda_only_dtypes != 0
                          ? find_narrow_dtype(op, rule, torch::jit::last(*stack, count))
                          : std::nullopt;
  if (!narrow) {
    op.redispatchBoxed(keys, stack);
    return;
  }
  // The CPU goes first: a newer torch may have gained the dtype.
  c10::Stack call(arguments, arguments + count);
  try {
    op.redispatchBoxed(keys, stack);
  } catch (const c10::Error&) {
    call_widened(op, rule, keys, *narrow, call);
    stack->resize(base);
    stack->insert(stack->end(), call.begin(), call.end());
  }
}

}  // namespace devcheck::sim
