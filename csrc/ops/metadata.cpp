#include "ops/metadata.h"

#include <ATen/EmptyTensor.h>
#include <devcheck/checks.h>

#include <algorithm>

#include "ops/defined.h"

namespace devcheck::ops {

at::Tensor shape_as_tensor(const at::Tensor& x) {
  check_defined("devcheck::shape_as_tensor", {"x", x});
  at::Tensor shape = at::detail::empty_cpu({x.dim()}, at::kLong);
  std::ranges::copy(x.sizes(), shape.mutable_data_ptr<int64_t>());
  return shape;
}

bool is_type(const at::Tensor& x, c10::Device device, std::optional<c10::ScalarType> dtype) {
  return devcheck::is_type(x, device, dtype);
}

void expect_device(const at::Tensor& x, c10::Device device, std::string_view label) {
  const Argument argument{label.empty() ? "x" : label, x};
  check_defined("devcheck::expect_device", argument);
  check_device("devcheck::expect_device", argument, device);
}

void expect_same_device(at::TensorList tensors, std::string_view label) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    // The names cost allocations, so they are built only for a failure.
    if (!tensors[i].defined() || tensors[i].device() != tensors[0].device()) {
      const std::string_view list = label.empty() ? "tensors" : label;
      check_defined("devcheck::expect_same_device", {c10::str(list, "[", i, "]"), tensors[i]});
      check_same_device(
          "devcheck::expect_same_device",
          {{c10::str(list, "[0]"), tensors[0]}, {c10::str(list, "[", i, "]"), tensors[i]}});
    }
  }
}

}  // namespace devcheck::ops
