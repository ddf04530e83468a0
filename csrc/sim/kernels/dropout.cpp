// CUDA's fused dropout, with the mask that a GPU draws.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>

#include <ATen/ops/zeros_like.h>
#include "sim/access/backings.h"
#include "sim/kernels/emulations.h"
#include "sim/random/philox.h"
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

// How many neighbours a thread of CUDA's kernel takes at once: up to 16 bytes, if they are aligned.
int64_t vector_width(const at::Tensor& x) {
  int64_t width = x.is_non_overlapping_and_dense() ? 16 / x.element_size() : 1;
  while (x.numel() % width != 0 || x.storage_offset() % width != 0) {
    width /= 2;
  }
  return width;
}

at::Tensor draw_mask(
    const at::Tensor& x, float keep, const at::Generator& generator, at::ScalarType dtype) {
  const at::Tensor mask = at::empty_like(x, x.options().dtype(dtype));
  const RandomGrid grid(x.numel(), 4);
  const RandomState state = advance(generator, grid.increment());
  if (const int64_t width = vector_width(x); width > 1) {
    uint8_t* const kept = host_elements<uint8_t>(mask);
    grid.side_by_side(state, width, [=](int64_t i, uint32_t word) { kept[i] = unit(word) < keep; });
    return mask;
  }
  const at::Tensor in_order = mask.is_contiguous() ? mask : mask.new_empty(mask.sizes());
  uint8_t* const kept = host_elements<uint8_t>(in_order);
  grid.spread(state, [=](const PhiloxBatch& batch, int value, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      kept[first + i] = unit(batch.words[value][i]) < keep;
    }
  });
  return mask.copy_(in_order);
}

at::Tensor apply_mask(const at::Tensor& x, const at::Tensor& mask, double scale) {
  const bool mask_fits = mask.itemsize() == 1 && mask.device() == x.device() &&
                         mask.sizes() == x.sizes() && mask.strides() == x.strides() &&
                         mask.storage().nbytes() > 0;
  if (!x.is_cuda() || !is_flat_float(x) || !mask_fits) {
    return x.mul(mask).mul(scale);
  }
  const at::Tensor scaled = at::empty_like(x);
  const float* __restrict input = host_elements<const float>(x);
  const uint8_t* __restrict kept = host_elements<const uint8_t>(mask);
  float* __restrict result = host_elements<float>(scaled);
  const int64_t count = x.numel();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    result[i] = input[i] * static_cast<float>(kept[i] != 0) * static_cast<float>(scale);
  }
  return scaled;
}

void drop(
    const at::Tensor& x, double keep, const std::optional<at::Generator>& given,
    at::ScalarType mask_dtype, c10::Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      x.is_floating_point() || x.numel() == 0, "\"fused_dropout\" not implemented for '",
      x.scalar_type(), "'");
  if (keep == 0 || x.numel() == 0) {
    return torch::jit::push(
        stack, at::zeros_like(x), at::zeros_like(x, x.options().dtype(mask_dtype)));
  }
  // Under --keep-going, a CPU generator gets this far.
  const bool is_given = given && given->defined() && given->device().is_cuda();
  const at::Generator generator = is_given ? *given : default_generator(x.get_device());
  const bool is_skipped = is_shapes_only && x.nbytes() > largest_computed;
  const at::Tensor mask = is_skipped
                              ? at::empty_like(x).bernoulli_(keep, generator).to(mask_dtype)
                              : draw_mask(x, static_cast<float>(keep), generator, mask_dtype);
  const double rounded = x.scalar_type() == at::kDouble ? keep : static_cast<float>(keep);
  torch::jit::push(stack, apply_mask(x, mask, 1 / rounded), mask);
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
  torch::jit::push(
      stack, apply_mask(given[0].toTensor(), given[1].toTensor(), given[2].toDouble()));
}

}  // namespace

std::vector<std::string> register_dropout() {
  return {
      emulate<native_dropout>("native_dropout"), emulate<scale_kept>("native_dropout_backward"),
      emulate<fused_dropout>("_fused_dropout"), emulate<scale_kept>("_masked_scale")};
}

}  // namespace devcheck::sim
