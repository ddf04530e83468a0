// Which kernel scaled_dot_product_attention picks. CUDA's own chooser asks the driver.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include "sim/bridge/kernels.h"

namespace devcheck::sim {
namespace {

// The conditions of the CPU's fused kernel, which stands in for the efficient one.
bool cpu_can_fuse(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, double dropout, bool grouped) {
  for (const at::Tensor* tensor : {&query, &key, &value}) {
    if (tensor->is_nested() || tensor->dim() != 4 || !tensor->is_floating_point() ||
        tensor->unsafeGetTensorImpl()->has_symbolic_sizes_strides() || tensor->numel() == 0 ||
        tensor->stride(3) != 1 || tensor->size(0) != query.size(0) ||
        tensor->size(3) != query.size(3)) {
      return false;
    }
  }
  const bool heads_fit = grouped ? query.size(1) % key.size(1) == 0 : query.size(1) == key.size(1);
  const bool mask_fits =
      !mask || (!mask->requires_grad() && (mask->dim() == 2 || mask->dim() == 4));
  return dropout == 0 && heads_fit && key.size(1) == value.size(1) && mask_fits;
}

int64_t choose(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, double dropout, bool /*is_causal*/,
    std::optional<double> /*scale*/, bool grouped) {
  const at::Context& context = at::globalContext();
  const at::ScalarType dtype = query.scalar_type();
  const bool is_half = dtype == at::kHalf || dtype == at::kBFloat16;
  const bool cuda_could_fuse =
      ((is_half || dtype == at::kFloat) && context.userEnabledMemEfficientSDP()) ||
      (is_half && (context.userEnabledFlashSDP() || context.userEnabledCuDNNSDP()));
  TORCH_CHECK(
      cuda_could_fuse || context.userEnabledMathSDP(), "No available kernel. Aborting execution.");
  return static_cast<int64_t>(
      cuda_could_fuse && cpu_can_fuse(query, key, value, mask, dropout, grouped)
          ? at::SDPBackend::efficient_attention
          : at::SDPBackend::math);
}

}  // namespace

void install_attention_choice() {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose);
}

}  // namespace devcheck::sim
