// Stand-ins for the CUDA-only kernels that every training step meets. They run on CUDA tensors,
// like the rarer ones in simulator/kernels, where the call into Python would cost more than the
// work.
#pragma once

#include <torch/version.h>

#include <array>
#include <string>
#include <vector>

#include "sim/core/registration.h"
#include "sim/origins/sites.h"

namespace devcheck::sim {

// Each registers its kernels on the CUDA key, and returns their ops' names without "aten::".
std::vector<std::string> register_attention();
std::vector<std::string> register_attention_choice();
std::vector<std::string> register_dropout();

// Whether the efficient attention kernel takes fewer heads of keys than of queries.
inline constexpr bool kEfficientGroupsHeads = TORCH_VERSION_MINOR >= 14;
// torch.backends.cuda.can_use_flash_attention and its like; `backend` is an SDPBackend.
bool attention_backend_takes(
    int backend, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, double dropout, bool is_causal, bool grouped,
    bool debug);

template <c10::KernelFunction::BoxedKernelFunction* kKernel>
std::string emulate(const std::string& name, c10::DispatchKey key = c10::DispatchKey::CUDA) {
  register_kernel(
      find_op("aten::" + name).value(), key, c10::KernelFunction::makeFromBoxedFunction<kKernel>());
  return name;
}

template <size_t kCount>
std::array<c10::IValue, kCount> pop_arguments(c10::Stack* stack) {
  std::array<c10::IValue, kCount> arguments;
  std::move(stack->end() - kCount, stack->end(), arguments.begin());
  torch::jit::drop(stack, kCount);
  return arguments;
}

// How much memory attention may take on a GPU that picks another kernel, summed over its calls.
struct OtherKernel {
  Site site = 0;  // of the first
  double bytes_more = 0, bytes_less = 0;
};
// By capability, for those that the memory report has asked for. Use it through Locked.
using OtherAttention = std::map<int, OtherKernel>;

}  // namespace devcheck::sim
