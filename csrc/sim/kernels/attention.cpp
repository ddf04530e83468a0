// CUDA's memory-efficient attention, on the CPU's fused kernel.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/zeros.h>

#include "sim/bridge/bridge.h"
#include "sim/kernels/emulations.h"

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

// CUDA's own chooser asks the driver.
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

class CpuAttention {
 public:
  explicit CpuAttention(const char* name) : op_(find_op(name).value()), rule_(op_.schema(), {}) {}

  // `arguments` are pushed, and replaced by the results.
  template <typename... Arguments>
  void run(c10::Stack* stack, const c10::IValue& dropout, const Arguments&... arguments) const {
    if (dropout.toDouble() != 0) {
      report_not_simulated("", "dropout in a direct call of a fused attention kernel");
    }
    torch::jit::push(stack, arguments...);
    const Operands operands = find_operands(torch::jit::last(*stack, sizeof...(arguments)));
    const c10::Device device = rule_.target(operands);
    run_on_host(Door(rule_.name, device), op_, rule_, c10::DispatchKey::CPU, device, stack);
  }

 private:
  const c10::OperatorHandle op_;
  const Rule rule_;
};

void attend(const c10::OperatorHandle&, c10::Stack* stack) {
  static const auto& cpu = *new CpuAttention("aten::_scaled_dot_product_flash_attention_for_cpu");
  const auto [query, key, value, bias, wants_log_sumexp, dropout, is_causal, scale] =
      pop_arguments<8>(stack);
  cpu.run(stack, dropout, query, key, value, dropout, is_causal, bias, scale);
  // Dropout's seed and offset, which CUDA too keeps on the host.
  torch::jit::push(stack, at::zeros({}, at::kLong), at::zeros({}, at::kLong));
}

void attend_backward(const c10::OperatorHandle&, c10::Stack* stack) {
  static const auto& cpu =
      *new CpuAttention("aten::_scaled_dot_product_flash_attention_for_cpu_backward");
  const auto
      [grad, query, key, value, bias, out, log_sumexp, seed, offset, dropout, wanted, is_causal,
       scale] = pop_arguments<13>(stack);
  if (wanted.toBoolList().get(3)) {
    report_not_simulated("", "the bias gradient in a direct call of a fused attention kernel");
  }
  const c10::IValue mask = bias.isTensor() && bias.toTensor().defined() ? bias : c10::IValue();
  cpu.run(
      stack, dropout, grad, query, key, value, out, log_sumexp, dropout, is_causal, mask, scale);
  torch::jit::push(stack, at::Tensor());
}

}  // namespace

std::vector<std::string> register_attention() {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose);
  return {
      emulate<attend>("_scaled_dot_product_efficient_attention"),
      emulate<attend_backward>("_scaled_dot_product_efficient_attention_backward")};
}

}  // namespace devcheck::sim
