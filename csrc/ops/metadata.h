// Ops that read only a tensor's metadata, so one kernel suits every backend.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

namespace devcheck::ops {

at::Tensor shape_as_tensor(const at::Tensor& x);
bool is_type(const at::Tensor& x, c10::Device device, std::optional<c10::ScalarType> dtype);
void expect_device(const at::Tensor& x, c10::Device device, std::string_view label);
void expect_same_device(at::TensorList tensors, std::string_view label);

}  // namespace devcheck::ops
