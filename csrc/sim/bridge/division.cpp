// An integer division by zero raises on the CPU. CUDA gives that lane some value, and goes on.
#include <ATen/ScalarOps.h>

#include "sim/bridge/bridge.h"
#include "sim/calls/views.h"

namespace devcheck::sim {
namespace {

bool is_whole(const c10::IValue& argument) {
  return argument.isTensor()
             ? c10::isIntegralType(argument.toTensor().scalar_type(), /*includeBool=*/true) &&
                   !c10::isBarebonesUnsignedType(argument.toTensor().scalar_type()) &&
                   !has_parts(argument.toTensor())
             : argument.isInt();
}

}  // namespace

void replace_zero_divisor(c10::ArrayRef<c10::IValue> arguments, c10::IValue& divisor) {
  const bool is_true_division = arguments.size() > 2 && arguments[2].isNone();
  if (is_true_division || !is_whole(arguments[0]) || !is_whole(divisor)) {
    return;
  }
  if (divisor.isInt()) {
    divisor = divisor.toInt() == 0 ? 1 : divisor.toInt();
  } else if (const at::Tensor given = divisor.toTensor(); !is_number(given)) {
    divisor = given.add(given.eq(0));
  } else if (given.item<int64_t>() == 0) {
    divisor = at::native::wrapped_scalar_tensor(1);
  }
}

}  // namespace devcheck::sim
