// Dtypes that only CUDA's kernel takes or gives: the CPU computes in wider ones, and the results
// are converted to CUDA's.
#include <ATen/MemoryOverlap.h>

#include "sim/bridge/bridge.h"
#include "sim/calls/views.h"

namespace devcheck::sim {
namespace {

using c10::ScalarType;

bool is_inexact(ScalarType dtype) {
  return c10::isFloatingType(dtype) || c10::isComplexType(dtype);
}

bool is_dtype(const c10::Argument& argument) {
  return argument.real_type()->str().starts_with("ScalarType");
}

struct Widening {
  ScalarType varied;    // other integers than these are indices and masks
  ScalarType integers;  // what the varied ones become
  bool is_double;

  ScalarType operator()(ScalarType dtype) const {
    if (is_inexact(dtype)) {
      const ScalarType real = is_double ? at::kDouble : at::kFloat;
      return c10::isComplexType(dtype) ? c10::toComplexType(real) : real;
    }
    return dtype == varied ? integers : dtype == at::kInt ? at::kLong : dtype;
  }
};

// An expanded tensor stays so: the results' strides depend on it, and it may not be written.
at::Tensor convert(const at::Tensor& tensor, ScalarType dtype) {
  if (tensor.scalar_type() == dtype || tensor.layout() != at::kStrided || tensor.is_nested()) {
    return tensor.to(dtype);
  }
  at::Tensor distinct = tensor;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) {
      distinct = distinct.narrow(dim, 0, 1);
    }
  }
  return distinct.is_same(tensor) ? tensor.to(dtype) : distinct.to(dtype).expand(tensor.sizes());
}

// A binary op refuses this, but the kernel will see only copies.
void check_overlap(const Rule& rule, const Operands& operands) {
  for (const Operand& output : operands) {
    for (const Operand& input : operands) {
      if (rule.parameters[output.argument].is_written &&
          rule.parameters[input.argument].role == Role::kScalar) {
        at::assert_no_partial_overlap(*output.tensor, *input.tensor);
      }
    }
  }
}

using Written = std::vector<std::pair<at::Tensor, at::Tensor>>;  // an argument, and its wide copy

Written widen_arguments(
    const c10::OperatorHandle& op, const Rule& rule, const Widening& wider, c10::Stack& call) {
  const c10::Stack given = call;
  Written written;
  for (size_t i = 0; i < call.size(); ++i) {
    const auto widen = [&](const at::Tensor& tensor) {
      if (!tensor.defined() || is_number(tensor)) {
        return tensor;
      }
      const at::Tensor wide = convert(tensor, wider(tensor.scalar_type()));
      if (rule.writes(given, i)) {
        written.emplace_back(tensor, wide);
      }
      return wide;
    };
    if (call[i].isTensor()) {
      call[i] = widen(call[i].toTensor());
    } else if (call[i].isTensorList()) {
      std::vector<at::Tensor> members = call[i].toTensorVector();
      std::ranges::transform(members, members.begin(), widen);
      call[i] = members;
    } else if (is_dtype(op.schema().arguments()[i]) && call[i].isInt()) {
      call[i] = wider(call[i].toScalarType());
    }
  }
  return written;
}

void narrow_results(const Written& written, const WideCall& wide, c10::Stack& results) {
  for (const auto& [argument, copy] : written) {
    if (!argument.is_same(copy)) {
      const bool has_grown = argument.layout() == at::kStrided && argument.sizes() != copy.sizes();
      (has_grown ? argument.resize_(copy.sizes()) : argument).copy_(copy);
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const auto narrow = [&](const at::Tensor& tensor) {
      const auto output = std::ranges::find_if(
          written, [&](const auto& pair) { return pair.second.is_same(tensor); });
      if (output != written.end()) {
        return output->first;
      }
      if (!tensor.defined()) {
        return tensor;
      }
      const bool is_listed = i < wide.results.size() && wide.results[i] != ScalarType::NumOptions;
      const bool is_data = tensor.is_floating_point() && c10::isFloatingType(wide.varied);
      return is_listed ? tensor.to(wide.results[i]) : is_data ? tensor.to(wide.varied) : tensor;
    };
    if (results[i].isTensor()) {
      results[i] = narrow(results[i].toTensor());
    } else if (results[i].isTensorList()) {
      std::vector<at::Tensor> members = results[i].toTensorVector();
      std::ranges::transform(members, members.begin(), narrow);
      results[i] = members;
    }
  }
}

}  // namespace

void call_widened(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKeySet keys, const WideCall& wide,
    c10::Stack* stack) {
  const c10::Stack given = torch::jit::pop(*stack, rule.parameters.size());
  check_overlap(rule, find_operands(given));
  const bool is_double = std::ranges::any_of(find_operands(given), [](const Operand& operand) {
    return c10::toRealValueType(operand.tensor->scalar_type()) == at::kDouble &&
           !operand.tensor->unsafeGetTensorImpl()->is_wrapped_number();
  });
  const auto attempt = [&](ScalarType integers) {
    c10::Stack call = given;
    const Widening wider{wide.varied, integers, is_double || integers == at::kDouble};
    const Written written = widen_arguments(op, rule, wider, call);
    // CUDA's softmax converts as it goes; the CPU's refuses to.
    if (rule.half_to_float_argument >= 0) {
      call[rule.half_to_float_argument] = false;
    }
    op.redispatchBoxed(keys, &call);
    narrow_results(written, wide, call);
    stack->insert(stack->end(), call.begin(), call.end());
  };
  try {
    attempt(at::kLong);
  } catch (const c10::NotImplementedError&) {
    if (is_inexact(wide.varied)) {
      throw;
    }
    attempt(at::kDouble);  // the CPU's kernel has no integers at all
  }
}

}  // namespace devcheck::sim
