// Device checks for C++ and CUDA kernels. Header-only: there is nothing to link.
//
// Every check reads metadata alone, so it never copies or waits. A failure is a c10::Error
// (RuntimeError in Python) that names the op, the argument, both devices and the fix.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include <initializer_list>
#include <optional>
#include <string_view>

namespace devcheck {

// A tensor and the name that its op's caller knows it by. Undefined tensors pass every check,
// so an absent optional argument needs no special case.
struct Argument {
  std::string_view name;
  const at::TensorBase& tensor;
};

// Whether `device` is `pattern`. A pattern with no index matches any index.
inline bool matches(c10::Device device, c10::Device pattern) {
  return device.type() == pattern.type() &&
         (!pattern.has_index() || !device.has_index() || device.index() == pattern.index());
}

inline bool is_type(
    const at::TensorBase& tensor, c10::Device device,
    std::optional<c10::ScalarType> dtype = std::nullopt) {
  return tensor.defined() && matches(tensor.device(), device) &&
         (!dtype.has_value() || tensor.scalar_type() == *dtype);
}

// Requires `argument` to be on `device`.
inline void check_device(std::string_view op, Argument argument, c10::Device device) {
  TORCH_CHECK(
      !argument.tensor.defined() || matches(argument.tensor.device(), device), op, ": expected `",
      argument.name, "` on ", device, ", but it is on ", argument.tensor.device(),
      ". Create it there, or move it with .to(\"", device, "\").");
}

// Requires all arguments to be on the device of the first, 0-dim CPU tensors included: a kernel
// that can read those from the host leaves them out.
inline void check_same_device(std::string_view op, std::initializer_list<Argument> arguments) {
  const Argument* first = nullptr;
  for (const Argument& argument : arguments) {
    if (!argument.tensor.defined()) {
      continue;
    }
    if (first == nullptr) {
      first = &argument;
    }
    TORCH_CHECK(
        argument.tensor.device() == first->tensor.device(), op, ": expected `", argument.name,
        "` on ", first->tensor.device(), ", the device of `", first->name, "`, but it is on ",
        argument.tensor.device(), ". Move one of them with .to().");
  }
}

// Requires `out` to be on the device of every input. Call it before resizing or writing `out`,
// in the CPU kernel and in the CUDA kernel: one CUDA argument is enough to select the latter.
inline void check_out(std::string_view op, Argument out, std::initializer_list<Argument> inputs) {
  for (const Argument& input : inputs) {
    TORCH_CHECK(
        !out.tensor.defined() || !input.tensor.defined() ||
            out.tensor.device() == input.tensor.device(),
        op, ": expected `", out.name, "` on ", input.tensor.device(), ", the device of `",
        input.name, "`, but it is on ", out.tensor.device(), ". Allocate it with device=\"",
        input.tensor.device(), "\".");
  }
}

}  // namespace devcheck
