#include "sim/kernels/attention_math.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>

#include <cmath>

#include "sim/random/philox.h"
#include "sim/shapes/placeholders.h"

namespace devcheck::sim {
namespace {

bool is_any_made_up(std::initializer_list<std::reference_wrapper<const at::Tensor>> tensors) {
  return is_shapes_only &&
         std::ranges::any_of(tensors, [](const at::Tensor& it) { return !!find_made_up(it); });
}

bool cpu_can_fuse(const Attention& call) {
  const bool is_square = call.query.size(2) == call.key.size(2);
  return call.dropout == 0 && call.scale.value_or(1) > 0 &&
         call.query.size(3) == call.value.size(3) && call.key.size(1) == call.value.size(1) &&
         call.query.numel() > 0 && call.key.numel() > 0 &&
         (is_square || !(call.is_causal && call.ends_are_aligned));
}

// Saves .to()'s way through the dispatcher.
at::Tensor in_dtype(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype ? tensor : tensor.to(dtype);
}

// In half precision the CPU's fused kernel rounds more often than CUDA's do.
at::Tensor wide(const at::Tensor& tensor) {
  return in_dtype(tensor, at::kFloat);
}

std::optional<at::Tensor> mask_of(const Attention& call) {
  if (!call.bias.defined()) {
    return std::nullopt;
  }
  at::Tensor compact = call.bias;  // or converting would copy it for every head
  for (int64_t dim = 0; dim < compact.dim(); ++dim) {
    compact = compact.stride(dim) == 0 ? compact.narrow(dim, 0, 1) : compact;
  }
  return wide(compact).expand(call.bias.sizes());
}

double scale_of(const Attention& call) {
  return call.scale.value_or(1 / std::sqrt(static_cast<double>(call.query.size(3))));
}

// In float32, with a head for each of the query's.
at::Tensor spread(const Attention& call, const at::Tensor& tensor) {
  const int64_t group = call.query.size(1) / tensor.size(1);
  return (group == 1 ? tensor : tensor.repeat_interleave(group, 1)).to(at::kFloat);
}

at::Tensor gather_heads(const at::Tensor& grad, const at::Tensor& like) {
  const bool is_grouped = grad.size(1) != like.size(1);
  return (is_grouped ? grad.unflatten(1, {like.size(1), -1}).sum(2) : grad).to(like.scalar_type());
}

at::Tensor scores_of(const Attention& call) {
  at::Tensor scores =
      (spread(call, call.query) * scale_of(call)).matmul(spread(call, call.key).mT());
  if (call.bias.defined()) {
    scores.add_(call.bias);
  }
  if (call.is_causal) {
    const int64_t rows = scores.size(2), columns = scores.size(3);
    const at::Tensor all = at::ones({rows, columns}, at::kBool);
    scores.masked_fill_(all.triu(1 + (call.ends_are_aligned ? columns - rows : 0)), -INFINITY);
  }
  return scores;
}

// A row that is masked as a whole has no weights.
at::Tensor weights_of(const Attention& call, const at::Tensor& scores) {
  const bool may_mask_rows = call.bias.defined() || (call.is_causal && call.ends_are_aligned);
  return may_mask_rows ? at::_safe_softmax(scores, -1) : at::_softmax(scores, -1, false);
}

// The efficient kernel's mask. The backward pass draws it again.
at::Tensor dropped(const Attention& call, const at::Tensor& given) {
  if (call.dropout == 0) {
    return given;
  }
  const at::Tensor weights = given.contiguous();
  at::Tensor result = at::empty_like(weights);
  const float* __restrict from = weights.const_data_ptr<float>();
  float* __restrict to = result.mutable_data_ptr<float>();
  const auto threshold = static_cast<float>(call.dropout);
  const float gain = call.dropout < 1 ? static_cast<float>(1 / (1 - call.dropout)) : 0;
  draw_in_sequence(call.random, weights.numel(), [=](int64_t i, uint32_t word) {
    to[i] = from[i] * (static_cast<float>(unit(word) > threshold) * gain);
  });
  return result;
}

}  // namespace

void fill_with_draws(const at::Tensor& draws, RandomState random) {
  float* to = draws.mutable_data_ptr<float>();
  draw_in_sequence(random, draws.numel(), [to](int64_t i, uint32_t word) { to[i] = unit(word); });
}

std::array<at::Tensor, 2> Attention::forward() const {
  if (is_any_made_up({query, key, value, bias})) {
    const c10::IntArrayRef rows = query.sizes().slice(0, 3);
    return {
        make_up(
            Placeholder::usual(query.scalar_type()), {rows[0], rows[1], rows[2], value.size(3)}),
        make_up(Placeholder::usual(at::kFloat), rows)};
  }
  if (cpu_can_fuse(*this)) {
    auto [out, log_sumexp] = at::_scaled_dot_product_flash_attention_for_cpu(
        wide(query), wide(key), wide(value), 0, is_causal, mask_of(*this), scale);
    return {in_dtype(out, query.scalar_type()), log_sumexp};
  }
  const at::Tensor scores = scores_of(*this), weights = weights_of(*this, scores);
  const at::Tensor out = dropped(*this, weights).matmul(spread(*this, value));
  if (scores.size(-1) == 0) {
    return {out.to(query.scalar_type()), scores.sum(-1)};
  }
  // The largest score has the largest weight, which spares a second pass of exponentials.
  const at::Tensor log_sumexp = (scores.amax(-1) - weights.amax(-1).log()).nan_to_num(0);
  return {out.to(query.scalar_type()), log_sumexp};
}

std::array<at::Tensor, 4> Attention::backward(
    const at::Tensor& grad, const at::Tensor& out, const at::Tensor& log_sumexp,
    bool wants_bias) const {
  if (is_any_made_up({query, key, value, bias, grad})) {
    const auto like = [](const at::Tensor& it) {
      return make_up(Placeholder::usual(it.scalar_type()), it.sizes());
    };
    return {like(query), like(key), like(value), wants_bias ? like(bias) : at::Tensor()};
  }
  if (cpu_can_fuse(*this) && !wants_bias) {
    auto [for_query, for_key, for_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
        wide(grad), wide(query), wide(key), wide(value), wide(out), log_sumexp, 0, is_causal,
        mask_of(*this), scale);
    const at::ScalarType dtype = query.scalar_type();
    return {in_dtype(for_query, dtype), in_dtype(for_key, dtype), in_dtype(for_value, dtype), {}};
  }
  // The caller's log-sum-exp and output may be of more keys than these, as in ring attention.
  const at::Tensor weights = scores_of(*this).sub_(log_sumexp.unsqueeze(-1)).exp_();
  const at::Tensor seed = grad.to(at::kFloat);
  const at::Tensor for_scores = dropped(*this, seed.matmul(spread(*this, value).mT()))
                                    .sub_((seed * out).sum(-1, /*keepdim=*/true))
                                    .mul_(weights);
  return {
      gather_heads(for_scores.matmul(spread(*this, key)).mul_(scale_of(*this)), query),
      gather_heads(for_scores.mT().matmul(spread(*this, query)).mul_(scale_of(*this)), key),
      gather_heads(dropped(*this, weights).mT().matmul(seed), value),
      wants_bias ? for_scores.to(bias.scalar_type()) : at::Tensor()};
}

}  // namespace devcheck::sim
