// Attention on host tensors of shape (batch, heads, length, size). As CUDA's fused kernels do, it
// keeps only the output and the scores' log-sum-exp for the backward pass.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>

#include "sim/access/generator.h"

namespace devcheck::sim {

struct Attention {
  at::Tensor query, key, value, bias;
  double dropout;
  RandomState random;  // for dropout's mask
  bool is_causal;
  bool ends_are_aligned;  // whether the causal mask's diagonal ends in the last key
  std::optional<double> scale;

  // The output and the log-sum-exp, with any strides.
  std::array<at::Tensor, 2> forward() const;
  // The gradients of the query, the key, the value and, if wanted, the bias.
  std::array<at::Tensor, 4> backward(
      const at::Tensor& grad, const at::Tensor& out, const at::Tensor& log_sumexp,
      bool wants_bias) const;
};

// The uniform numbers that dropout holds against its probability, for contiguous float32 weights.
void fill_with_draws(const at::Tensor& draws, RandomState random);

}  // namespace devcheck::sim
