// The host-side parts of compare that its CPU and CUDA kernels share.
#pragma once

#include <ATen/Dispatch_v2.h>
#include <ATen/core/Tensor.h>
#include <devcheck/checks.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "ops/compare_element.h"
#include "ops/defined.h"

#define DEVCHECK_DISPATCH_COMPARE(dtype, ...)                                                   \
  AT_DISPATCH_V2(                                                                               \
      dtype, "devcheck::compare", AT_WRAP(__VA_ARGS__), AT_EXPAND(AT_ALL_TYPES_AND_COMPLEX),    \
      AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), AT_EXPAND(AT_FLOAT8_TYPES), at::kBool, at::kHalf, \
      at::kBFloat16, at::kComplexHalf)

namespace devcheck::compare {

using Result = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

inline void validate(
    const at::Tensor& actual, const at::Tensor& expected, double rtol, double atol) {
  ops::check_defined("devcheck::compare", {"actual", actual});
  ops::check_defined("devcheck::compare", {"expected", expected});
  check_same_device("devcheck::compare", {{"actual", actual}, {"expected", expected}});
  TORCH_CHECK(
      actual.scalar_type() == expected.scalar_type(),
      "devcheck::compare: `actual` and `expected` must have one dtype, but have ",
      actual.scalar_type(), " and ", expected.scalar_type(), ". Convert one with .to().");
  TORCH_CHECK(
      actual.sizes() == expected.sizes(),
      "devcheck::compare: `actual` and `expected` must have one shape, but have ", actual.sizes(),
      " and ", expected.sizes(), ". To broadcast, use .expand(), which does not copy.");
  TORCH_CHECK(
      rtol >= 0 && atol >= 0, "devcheck::compare: `rtol` and `atol` must not be negative, but are ",
      rtol, " and ", atol, ".");
}

inline Walk plan_walk(const at::Tensor& actual, const at::Tensor& expected) {
  struct Dimension {
    int64_t size;
    Offsets stride;
  };
  Walk walk{};
  walk.numel = actual.numel();
  std::vector<Dimension> dimensions;
  int64_t index_stride = 1;
  for (int64_t dim = actual.dim() - 1; dim >= 0 && walk.numel > 0; --dim) {
    if (actual.size(dim) != 1) {
      dimensions.push_back(
          {actual.size(dim), {actual.stride(dim), expected.stride(dim), index_stride}});
      index_stride *= actual.size(dim);
    }
  }
  std::stable_sort(dimensions.begin(), dimensions.end(), [](const auto& left, const auto& right) {
    return left.stride.actual < right.stride.actual;
  });

  walk.dense = !(actual.is_conj() || actual.is_neg() || expected.is_conj() || expected.is_neg());
  int64_t inner_elements = 1;
  for (const auto& [size, stride] : dimensions) {
    walk.dense &= stride.actual == inner_elements && stride.expected == inner_elements;
    inner_elements *= size;
    if (walk.dims > 0) {
      int64_t& inner_size = walk.sizes[walk.dims - 1];
      const Offsets& inner = walk.strides[walk.dims - 1];
      if (stride.actual == inner.actual * inner_size &&
          stride.expected == inner.expected * inner_size &&
          stride.index == inner.index * inner_size) {
        inner_size *= size;
        continue;
      }
    }
    walk.sizes[walk.dims] = size;
    walk.strides[walk.dims++] = stride;
  }
  if (walk.dims == 0) {
    walk.sizes[walk.dims++] = 1;
  }
  return walk;
}

template <typename T>
Operand<T> operand(const at::Tensor& tensor) {
  return {static_cast<const T*>(tensor.const_data_ptr()), tensor.is_conj(), tensor.is_neg()};
}

}  // namespace devcheck::compare

namespace devcheck::ops {

// For CPU tensors. The simulator runs it in place of the CUDA kernel.
compare::Result compare_as_on_cuda(
    const at::Tensor& actual, const at::Tensor& expected, double rtol, double atol, bool equal_nan);
compare::Result compare_cpu(
    const at::Tensor& actual, const at::Tensor& expected, double rtol, double atol, bool equal_nan);

}  // namespace devcheck::ops
