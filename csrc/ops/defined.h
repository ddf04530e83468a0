#pragma once

#include <devcheck/checks.h>

namespace devcheck::ops {

// Python's None arrives as an undefined tensor, which the checks of checks.h let pass.
inline void check_defined(std::string_view op, Argument argument) {
  TORCH_CHECK_TYPE(
      argument.tensor.defined(), op, ": expected a tensor for `", argument.name,
      "`, but got None.");
}

}  // namespace devcheck::ops
