#include "sim/numerics/rounding.h"

#include <ATen/Context.h>
#include <ATen/ops/constant_pad_nd.h>
#include <c10/util/env.h>

#include "sim/calls/first_calls.h"
#include "sim/core/gpu.h"

namespace devcheck::sim {
namespace {

bool allows_tf32(at::Float32Op op) {
  return gpu().capability() >= 80 && c10::utils::get_env("NVIDIA_TF32_OVERRIDE") != "0" &&
         at::globalContext().float32Precision(at::Float32Backend::CUDA, op) ==
             at::Float32Precision::TF32;
}

// To the nearest value with ten bits of mantissa.
void round_to_tf32(c10::IValue& argument) {
  const at::Tensor tensor = argument.toTensor();
  if (tensor.scalar_type() == at::kFloat) {
    const at::Tensor bits = tensor.view(at::kInt).add(0x1000).bitwise_and_(~0x1FFF);
    const at::Tensor rounded = tensor.where(tensor.isnan(), bits.view(at::kFloat));
    // The strides of a dimension of size 1 tell channels-last too.
    argument = tensor.is_non_overlapping_and_dense()
                   ? tensor.new_empty_strided(tensor.sizes(), tensor.strides()).copy_(rounded)
                   : rounded;
  }
}

// A tensor core then rounds its total after each 16 terms.
void accumulate_in_half(VariedCall& call, size_t first) {
  constexpr int64_t kTerms = 16;
  const at::Tensor left = call.tensor(first), right = call.tensor(first + 1);
  at::Tensor total;
  for (int64_t at = 0; at < left.size(-1); at += kTerms) {
    c10::Stack part = call.arguments;
    part[first] = left.slice(-1, at, at + kTerms);
    part[first + 1] = right.slice(-2, at, at + kTerms);
    if (first > 0 && at > 0) {
      part[3] = 0;  // beta
    }
    call.run(&part);
    total = at > 0 ? total.add_(part[0].toTensor()) : part[0].toTensor();
  }
  call.arguments = {total};
}

}  // namespace

void multiply_as_on_gpu(VariedCall& call, size_t first) {
  const at::Tensor left = call.tensor(first), right = call.tensor(first + 1);
  // cuBLAS multiplies by a vector without its tensor cores.
  const bool takes_tensor_cores = left.dim() >= 2 && right.dim() >= 2 && left.size(-2) > 1 &&
                                  right.size(-1) > 1 && left.size(-1) == right.size(-2);
  if (takes_tensor_cores && allows_tf32(at::Float32Op::MATMUL)) {
    round_to_tf32(call.arguments[first]);
    round_to_tf32(call.arguments[first + 1]);
  }
  const bool stays_half = takes_tensor_cores && left.scalar_type() == at::kHalf &&
                          left.size(-1) > 0 && at::globalContext().allowFP16AccumulationCuBLAS();
  stays_half && !call.is_in_place ? accumulate_in_half(call, first) : call.run(&call.arguments);
}

void round_for_cudnn(VariedCall& call, size_t tensors) {
  if (allows_tf32(at::Float32Op::CONV) &&
      goes_to_cudnn(call.tensor(tensors - 2), call.tensor(tensors - 1))) {
    std::for_each_n(call.arguments.begin(), tensors, round_to_tf32);
  }
}

// CUDA scans in the result's own dtype. Along the last dimension it scans blocks as trees and
// carries a total from each to the next; along any other, a thread goes through the elements.
void scan_as_on_gpu(VariedCall& call, bool multiplies) {
  const at::Tensor self = call.tensor(0);
  const int64_t dim = call.arguments[1].toInt();
  const at::Tensor input = call.is_in_place ? self.clone() : self;
  call.run(&call.arguments);
  const at::Tensor result = call.tensor(0);
  const bool stays_half = call.rounds && result.itemsize() == 2;
  if (!result.is_floating_point() || result.numel() < 2 || !(stays_half || call.order)) {
    return;
  }
  const auto combine = [multiplies](const at::Tensor& into, const at::Tensor& earlier) {
    multiplies ? into.mul_(earlier) : into.add_(earlier);
  };
  const at::Tensor rows = input.to(result.scalar_type()).movedim(dim, -1);
  const int64_t length = rows.size(-1);
  const bool is_last =
      c10::maybe_wrap_dim(dim, self.dim()) == self.dim() - 1 || length == rows.numel();
  const int64_t block = is_last ? 512 - static_cast<int64_t>(call.order.value_or(0) % 64) : 1;
  const at::Tensor padded =
      at::constant_pad_nd(rows, {0, (block - length % block) % block}).contiguous();
  const at::Tensor blocks = padded.unflatten(-1, {-1, block});
  for (int64_t reach = 1; reach < std::min(block, length); reach *= 2) {
    combine(blocks.slice(-1, reach), blocks.slice(-1, 0, -reach).clone());
  }
  for (int64_t i = 1; i < blocks.size(-2); ++i) {
    combine(blocks.select(-2, i), blocks.select(-2, i - 1).slice(-1, -1).clone());
  }
  result.copy_(padded.slice(-1, 0, length).movedim(-1, dim));
}

}  // namespace devcheck::sim
