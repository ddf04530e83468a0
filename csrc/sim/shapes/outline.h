// The sizes, strides and dtypes that a call would give, from the op's Meta kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>

namespace devcheck::sim {

// Its tensors are on the meta device.
struct Outline {
  c10::Stack arguments;  // as the call leaves them
  c10::Stack results;
  mutable std::atomic<bool> has_valid_dtypes{false};
};

// Null if the Meta kernel is missing or refuses. Most are written in Python, so answers are kept.
std::shared_ptr<const Outline> outline_of(
    const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace devcheck::sim
