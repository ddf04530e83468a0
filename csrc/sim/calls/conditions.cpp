#include "sim/calls/conditions.h"

#include <ATen/Dispatch.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace devcheck::sim {
namespace {

bool has_finite_number(const c10::IValue& value, c10::function_ref<bool(double)> test) {
  if (value.isList()) {
    return std::ranges::any_of(
        value.toListRef(), [&](const c10::IValue& each) { return has_finite_number(each, test); });
  }
  const std::optional<double> number = host_number(value);
  return number && std::isfinite(*number) && test(*number);
}

template <typename T>
bool is_beyond(double number) {
  return number < static_cast<double>(std::numeric_limits<T>::lowest()) ||
         number > static_cast<double>(std::numeric_limits<T>::max());
}

bool is_huge(c10::ArrayRef<c10::IValue> arguments, size_t position, c10::ScalarType dtype) {
  return has_finite_number(arguments[position], [dtype](double number) {
    return AT_DISPATCH_ALL_TYPES_AND2(
        at::kHalf, at::kBFloat16, dtype, "huge", [&] { return is_beyond<scalar_t>(number); });
  });
}

bool is_inexact_in(c10::ArrayRef<c10::IValue> arguments, size_t position, c10::ScalarType dtype) {
  return is_huge(arguments, position, dtype) ||
         has_finite_number(arguments[position], [dtype](double number) {
           const auto single = static_cast<float>(number);
           return single !=
                  (dtype == at::kHalf ? float{c10::Half(single)} : float{c10::BFloat16(single)});
         });
}

bool is_converted(c10::ArrayRef<c10::IValue> arguments, size_t position, c10::ScalarType dtype) {
  const at::Tensor& tensor = arguments[position].toTensor();
  return tensor.is_cuda() && tensor.dim() == 0 && tensor.scalar_type() != dtype;
}

// With fewer rows or columns, converting the other matrix costs more than it saves.
bool is_thick(c10::ArrayRef<c10::IValue> arguments, size_t position, c10::ScalarType /*dtype*/) {
  constexpr double kLeastProducts = 4096;
  const at::Tensor &left = arguments[position - 1].toTensor(),
                   &right = arguments[position].toTensor();
  if (left.dim() < 2 || right.dim() < 2) {
    return false;
  }
  // The CPU has fast code for one row times a layer's weight, which converting would cost more
  // than.
  const bool is_decoding = left.size(-2) == 1 && right.stride(-2) == 1;
  return !is_decoding && static_cast<double>(left.numel()) * right.size(-1) >= kLeastProducts;
}

}  // namespace

// Not read with item(), which modes would see.
std::optional<double> host_number(const c10::IValue& value) {
  if (value.isDouble() || value.isInt()) {
    return value.toScalar().toDouble();
  }
  if (!value.isTensor()) {
    return std::nullopt;
  }
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.defined() || !tensor.is_cpu() || tensor.dim() > 0 || !tensor.has_storage() ||
      tensor._is_zerotensor()) {
    return std::nullopt;
  }
  switch (tensor.scalar_type()) {
    case at::kDouble:
      return *tensor.const_data_ptr<double>();
    case at::kFloat:
      return *tensor.const_data_ptr<float>();
    case at::kLong:
      return static_cast<double>(*tensor.const_data_ptr<int64_t>());
    case at::kInt:
      return *tensor.const_data_ptr<int32_t>();
    default:
      return std::nullopt;
  }
}

Condition find_condition(std::string_view word) {
  return word == "huge"        ? is_huge
         : word == "inexact"   ? is_inexact_in
         : word == "converted" ? is_converted
         : word == "thick"     ? is_thick
                               : nullptr;
}

}  // namespace devcheck::sim
