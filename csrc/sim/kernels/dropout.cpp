// CUDA's fused dropout. The CPU's has no generator argument, and would draw from the CPU's.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>

#include "sim/access/backings.h"
#include "sim/kernels/emulations.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {
namespace {

// Whether a loop over its memory may replace ATen's ops, whose casts of the mask are slow.
bool is_flat_float(const at::Tensor& tensor) {
  return !is_shapes_only && tensor.scalar_type() == at::kFloat &&
         tensor.is_non_overlapping_and_dense() && tensor.numel() > 0 &&
         tensor.storage().nbytes() > 0 && !tensor.is_neg();
}

// Stays valid as long as the tensor keeps its storage. The op's own scope has declared it.
template <typename T>
T* host_elements(const at::Tensor& tensor) {
  const c10::Storage backing =
      backing_of(AccessScope("dropout", tensor.device()), tensor.storage());
  if constexpr (std::is_const_v<T>) {
    return static_cast<T*>(backing.data()) + tensor.storage_offset();
  } else {
    return static_cast<T*>(backing.mutable_data()) + tensor.storage_offset();
  }
}

void drop(
    const at::Tensor& x, double keep, const std::optional<at::Generator>& generator,
    at::ScalarType mask_dtype, c10::Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      x.is_floating_point() || x.numel() == 0, "\"fused_dropout\" not implemented for '",
      x.scalar_type(), "'");
  const double scale = keep == 0 ? 0 : 1 / keep;
  at::Tensor draws = at::empty_like(x).bernoulli_(keep, generator);
  if (!is_flat_float(x)) {
    return torch::jit::push(stack, x.mul(draws).mul(scale), draws.to(mask_dtype));
  }
  at::Tensor mask = at::empty_like(x, x.options().dtype(mask_dtype));
  const float* __restrict input = host_elements<const float>(x);
  float* __restrict result = host_elements<float>(draws);
  uint8_t* __restrict kept = host_elements<uint8_t>(mask);
  const int64_t count = x.numel();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    kept[i] = result[i] != 0;
    result[i] = input[i] * result[i] * static_cast<float>(scale);
  }
  torch::jit::push(stack, std::move(draws), std::move(mask));
}

void native_dropout(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto [input, p, is_training] = pop_arguments<3>(stack);
  const at::Tensor& x = input.toTensor();
  if (is_training.toOptional<bool>().value_or(true)) {
    drop(x, 1 - p.toDouble(), std::nullopt, at::kBool, stack);
  } else {
    torch::jit::push(stack, x.clone(), at::ones_like(x, x.options().dtype(at::kBool)));
  }
}

void fused_dropout(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto [input, keep, generator] = pop_arguments<3>(stack);
  drop(input.toTensor(), keep.toDouble(), generator.toOptional<at::Generator>(), at::kByte, stack);
}

void scale_kept(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto given = pop_arguments<3>(stack);
  const at::Tensor &x = given[0].toTensor(), &mask = given[1].toTensor();
  const double scale = given[2].toDouble();
  const bool mask_fits = mask.scalar_type() == at::kBool && mask.device() == x.device() &&
                         mask.sizes() == x.sizes() && mask.strides() == x.strides() &&
                         mask.storage().nbytes() > 0;
  if (!x.is_cuda() || !is_flat_float(x) || !mask_fits) {
    return torch::jit::push(stack, x.mul(mask).mul(scale));
  }
  at::Tensor scaled = at::empty_like(x);
  const float* __restrict input = host_elements<const float>(x);
  const uint8_t* __restrict kept = host_elements<const uint8_t>(mask);
  float* __restrict result = host_elements<float>(scaled);
  const int64_t count = x.numel();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    result[i] = input[i] * static_cast<float>(kept[i] != 0) * static_cast<float>(scale);
  }
  torch::jit::push(stack, std::move(scaled));
}

}  // namespace

std::vector<std::string> register_dropout() {
  return {
      emulate<native_dropout>("native_dropout"), emulate<scale_kept>("native_dropout_backward"),
      emulate<fused_dropout>("_fused_dropout"), emulate<scale_kept>("_masked_scale")};
}

}  // namespace devcheck::sim
