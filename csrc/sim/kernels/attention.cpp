// CUDA's three fused attention kernels: what each demands, and how it lays out its results.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/ScalarOps.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "sim/access/generator.h"
#include "sim/calls/views.h"
#include "sim/core/gpu.h"
#include "sim/core/reports.h"
#include "sim/kernels/attention_math.h"
#include "sim/kernels/emulations.h"

namespace devcheck::sim {
namespace {

using at::Tensor;
using c10::IValue;

// One call, whose tensors are seen on the host and whose results go back to their device.
class OnHost {
 public:
  explicit OnHost(const IValue& query)
      : device_(query.toTensor().device()), scope_("attention", device_), views_(scope_) {}

  Tensor view(const IValue& value) {
    return value.isTensor() ? views_.to_host(value.toTensor()) : Tensor();
  }
  Tensor result(Tensor tensor) { return views_.to_device(std::move(tensor), device_); }

  // Flash attention takes 32 numbers for each head, and the others one for each score.
  RandomState draw(const IValue& dropout, const IValue& query, const IValue* key = nullptr) const {
    const at::Tensor& queries = query.toTensor();
    if (dropout.toDouble() == 0 || queries.dim() != 4 || (key && key->toTensor().dim() != 4)) {
      return {};
    }
    const int64_t of_a_head = key != nullptr ? queries.size(2) * key->toTensor().size(2) : 32;
    return advance(
        default_generator(device_.index()), queries.size(0) * queries.size(1) * of_a_head);
  }

  // Flash attention keeps both numbers in one tensor.
  RandomState saved(const IValue& seed, const IValue& offset, const IValue& dropout) {
    if (dropout.toDouble() == 0) {
      return {};
    }
    const Tensor first = view(seed).view(at::kLong).flatten();
    const Tensor second = first.numel() == 2 ? first[1] : view(offset);
    return {
        static_cast<uint64_t>(first[0].item<int64_t>()),
        static_cast<uint64_t>(second.item<int64_t>())};
  }

 private:
  const c10::Device device_;
  const AccessScope scope_;
  HostViews views_;
};

Tensor hold(uint64_t number) {
  return at::detail::scalar_tensor_static(static_cast<int64_t>(number), at::kLong, at::kCPU);
}

// The efficient kernel's: (batch, length, heads, size) in memory.
Tensor length_first(const Tensor& tensor) {
  const c10::IntArrayRef sizes = tensor.sizes();
  const int64_t row = sizes[1] * sizes[3];
  if (tensor.strides().equals({sizes[2] * row, sizes[3], row, 1})) {
    return tensor;
  }
  return tensor.transpose(1, 2).contiguous().transpose(1, 2);
}

// Flash attention's and cuDNN's: the dimensions lie in the order that `model`'s do.
Tensor ordered_like(const Tensor& tensor, const Tensor& model) {
  if (tensor.strides() == model.strides() && tensor.sizes() == model.sizes()) {
    return tensor;
  }
  if (tensor.sizes() == model.sizes()) {
    return at::empty_like(model.transpose(1, 2)).transpose(1, 2).copy_(tensor);
  }
  return model.stride(1) < model.stride(2) ? length_first(tensor) : tensor.contiguous();
}

void check_shapes(const c10::OperatorHandle& op, const Attention& call, bool takes_groups) {
  const Tensor &query = call.query, &key = call.key, &value = call.value;
  for (const Tensor* each : {&query, &key, &value}) {
    TORCH_CHECK(each->dim() == 4, op.schema().name(), " takes tensors of 4 dimensions");
    TORCH_CHECK(each->dtype() == query.dtype(), "query, key and value must have the same dtype");
    TORCH_CHECK(
        each->stride(3) == 1 || each->size(3) == 1,
        "Input tensor must have contiguous last dimension");
    TORCH_CHECK(each->size(0) == query.size(0), "query, key and value differ in their batch size");
    TORCH_CHECK(
        takes_groups ? each->size(1) > 0 && query.size(1) % each->size(1) == 0
                     : query.size(1) == each->size(1),
        "Number of heads in key/value must divide number of heads in query");
  }
  TORCH_CHECK(key.size(2) == value.size(2), "Key and Value must have the same sequence length");
  TORCH_CHECK(query.size(3) == key.size(3), "query and key differ in their head size");
}

void require(const c10::OperatorHandle& op, bool holds, const char* words, const char* hint) {
  if (!holds) {
    report_refusal(op.schema().name(), words, words, hint);
  }
}

void check_half_on_ampere(const c10::OperatorHandle& op, const Tensor& query) {
  require(
      op, gpu().capability() >= 80, "FlashAttention only supports Ampere GPUs or newer.",
      "call F.scaled_dot_product_attention, which picks a kernel that the GPU has");
  require(
      op, query.scalar_type() == at::kHalf || query.scalar_type() == at::kBFloat16,
      "FlashAttention only support fp16 and bf16 data type", "convert the inputs, or use autocast");
}

// A template, so that each backend warns once.
template <at::SDPBackend>
void warn_if_asked_to_repeat(const char* backend) {
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicAlgorithmsWarnOnly()) {
    TORCH_WARN_ONCE(
        backend, " defaults to a non-deterministic algorithm. To explicitly enable determinism ",
        "call torch.use_deterministic_algorithms(True, warn_only=False).");
  }
}

void refuse_debug_mask(const IValue& is_wanted) {
  if (is_wanted.toBool()) {
    report_not_simulated("", "a fused attention kernel's debug mask");
  }
}

// The first `length` of each row, and zeros up to a multiple of 32.
Tensor pad_rows(const Tensor& rows, int64_t length) {
  const int64_t padded = (length + 31) / 32 * 32;
  if (padded == length && length == rows.size(2)) {
    return rows.contiguous();
  }
  const Tensor result = at::zeros({rows.size(0), rows.size(1), padded}, at::kFloat);
  result.narrow(2, 0, length).copy_(rows.narrow(2, 0, length));
  return result;
}

void efficient(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto [query, key, value, bias, wants_log_sumexp, dropout, is_causal, scale] =
      pop_arguments<8>(stack);
  OnHost host(query);
  const Attention call{host.view(query),          host.view(key),
                       host.view(value),          host.view(bias),
                       dropout.toDouble(),        host.draw(dropout, query, &key),
                       is_causal.toBool(),        false,
                       scale.toOptional<double>()};
  check_shapes(op, call, kEfficientGroupsHeads);
  const at::ScalarType dtype = call.query.scalar_type();
  require(
      op,
      dtype == at::kFloat || dtype == at::kHalf ||
          (dtype == at::kBFloat16 && gpu().capability() >= 80),
      "cutlassF: no kernel found to launch!", "use float32 or float16");
  require(
      op, !call.bias.defined() || call.bias.scalar_type() == dtype,
      "invalid dtype for bias - should match query's dtype",
      "pass attn_mask.to(query.dtype), or a bool mask");
  require(
      op, TORCH_VERSION_MINOR >= 16 || call.query.size(0) < 65536 || call.dropout == 0,
      "Efficient attention cannot produce valid seed and offset outputs when the batch size "
      "exceeds (65535).",
      "split the batch, or turn dropout off");

  const auto [out, log_sumexp] = call.forward();
  const int64_t length = wants_log_sumexp.toBool() ? out.size(2) : 0;
  const Tensor padded = pad_rows(log_sumexp, length);
  const auto place = [&](const Tensor& seed) {
    const bool is_in_graph = replayed != nullptr || AccessScope::outermost()->capture();
    const bool is_on_device = is_in_graph || (TORCH_VERSION_MINOR >= 14 && call.dropout == 0);
    return is_on_device ? host.result(seed) : seed;
  };
  torch::jit::push(
      stack, host.result(length_first(out)), host.result(padded), place(hold(call.random.seed)),
      place(hold(call.random.offset)));
}

void efficient_backward(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto
      [grad, query, key, value, bias, out, saved, seed, offset, dropout, wanted, is_causal, scale] =
          pop_arguments<13>(stack);
  if (!grad.toTensor().defined()) {
    return torch::jit::push(stack, Tensor(), Tensor(), Tensor(), Tensor());
  }
  TORCH_CHECK(
      !wanted.toBoolList().get(3) || (bias.isTensor() && bias.toTensor().defined()),
      "bias_requires_grad is true but no bias was provided");
  warn_if_asked_to_repeat<at::SDPBackend::efficient_attention>("Memory Efficient attention");
  OnHost host(query);
  const Attention call{host.view(query),          host.view(key),
                       host.view(value),          host.view(bias),
                       dropout.toDouble(),        host.saved(seed, offset, dropout),
                       is_causal.toBool(),        false,
                       scale.toOptional<double>()};
  const int64_t length = call.query.size(2);
  // None was saved if only the bias needs a gradient.
  const Tensor log_sumexp =
      saved.toTensor().size(2) < length ? call.forward()[1] : host.view(saved).narrow(2, 0, length);
  const auto grads =
      call.backward(host.view(grad), host.view(out), log_sumexp, wanted.toBoolList().get(3));
  for (size_t i = 0; i < 3; ++i) {
    torch::jit::push(stack, host.result(length_first(grads[i])));
  }
  torch::jit::push(stack, host.result(grads[3]));
}

void fill_dropout_draws(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto [draws, dropout, seed, offset] = pop_arguments<4>(stack);
  TORCH_CHECK(draws.toTensor().is_contiguous(), "the tensor must be contiguous");
  fill_with_draws(
      OnHost(draws).view(draws),
      {static_cast<uint64_t>(seed.toInt()), static_cast<uint64_t>(offset.toInt())});
  torch::jit::push(stack, draws);
}

void push_grads_like_inputs(
    OnHost& host, const Attention& call, const IValue& grad, const IValue& out,
    const IValue& log_sumexp, c10::Stack* stack) {
  if (!grad.toTensor().defined()) {
    return torch::jit::push(stack, Tensor(), Tensor(), Tensor());
  }
  const Tensor rows = host.view(log_sumexp).reshape(call.query.sizes().slice(0, 3));
  const auto grads = call.backward(host.view(grad), host.view(out), rows, false);
  torch::jit::push(
      stack, host.result(ordered_like(grads[0], call.query)),
      host.result(ordered_like(grads[1], call.key)),
      host.result(ordered_like(grads[2], call.value)));
}

void flash(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto [query, key, value, dropout, is_causal, wants_mask, scale] = pop_arguments<7>(stack);
  refuse_debug_mask(wants_mask);
  OnHost host(query);
  const Attention call{host.view(query),          host.view(key),
                       host.view(value),          {},
                       dropout.toDouble(),        host.draw(dropout, query),
                       is_causal.toBool(),        true,
                       scale.toOptional<double>()};
  check_half_on_ampere(op, call.query);
  check_shapes(op, call, /*takes_groups=*/true);
  require(
      op, call.query.size(3) <= 256 && call.query.size(3) % 8 == 0,
      "FlashAttention only supports head dimensions that are a multiple of 8 and at most 256",
      "call F.scaled_dot_product_attention, which pads them or picks another kernel");
  const auto [out, log_sumexp] = call.forward();
  torch::jit::push(
      stack, host.result(ordered_like(out, call.query)), host.result(log_sumexp.contiguous()),
      Tensor(), Tensor(), call.query.size(2), call.key.size(2),
      host.result(at::stack({hold(call.random.seed), hold(call.random.offset)}).view(at::kUInt64)),
      host.result(hold(0).view(at::kUInt64)), host.result(at::empty({0}, out.options())));
}

void flash_backward(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto
      [grad, query, key, value, out, log_sumexp, query_ends, key_ends, max_query, max_key, dropout,
       is_causal, seed, unused, scale] = pop_arguments<15>(stack);
  warn_if_asked_to_repeat<at::SDPBackend::flash_attention>("Flash Attention");
  OnHost host(query);
  const Attention call{host.view(query),          host.view(key),
                       host.view(value),          {},
                       dropout.toDouble(),        host.saved(seed, unused, dropout),
                       is_causal.toBool(),        true,
                       scale.toOptional<double>()};
  push_grads_like_inputs(host, call, grad, out, log_sumexp, stack);
}

// cuDNN adds a bias of any floating dtype.
Tensor cudnn_bias(OnHost& host, const IValue& bias, const IValue& query) {
  const Tensor view = host.view(bias);
  return !view.defined() || view.dtype() == query.toTensor().dtype() ? view : view.to(at::kFloat);
}

void cudnn(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto [query, key, value, bias, wants_log_sumexp, dropout, is_causal, wants_mask, scale] =
      pop_arguments<9>(stack);
  refuse_debug_mask(wants_mask);
  OnHost host(query);
  const Attention call{host.view(query),          host.view(key),
                       host.view(value),          cudnn_bias(host, bias, query),
                       dropout.toDouble(),        host.draw(dropout, query, &key),
                       is_causal.toBool(),        false,
                       scale.toOptional<double>()};
  check_shapes(op, call, /*takes_groups=*/true);
  const auto [out, log_sumexp] = call.forward();
  torch::jit::push(
      stack, host.result(ordered_like(out, call.query)),
      wants_log_sumexp.toBool() ? host.result(log_sumexp.unsqueeze(-1).contiguous()) : Tensor(),
      Tensor(), Tensor(), call.query.size(2), call.key.size(2), host.result(hold(call.random.seed)),
      host.result(hold(call.random.offset)), Tensor());
}

void cudnn_backward(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto
      [grad, query, key, value, out, log_sumexp, seed, offset, bias, query_ends, key_ends,
       max_query, max_key, dropout, is_causal, scale] = pop_arguments<16>(stack);
  warn_if_asked_to_repeat<at::SDPBackend::cudnn_attention>("cuDNN Attention");
  OnHost host(query);
  const Attention call{host.view(query),          host.view(key),
                       host.view(value),          cudnn_bias(host, bias, query),
                       dropout.toDouble(),        host.saved(seed, offset, dropout),
                       is_causal.toBool(),        false,
                       scale.toOptional<double>()};
  push_grads_like_inputs(host, call, grad, out, log_sumexp, stack);
}

}  // namespace

std::vector<std::string> register_attention() {
  return {
      emulate<efficient>("_scaled_dot_product_efficient_attention"),
      emulate<efficient_backward>("_scaled_dot_product_efficient_attention_backward"),
      emulate<fill_dropout_draws>("_fill_mem_eff_dropout_mask_"),
      emulate<flash>("_scaled_dot_product_flash_attention"),
      emulate<flash_backward>("_scaled_dot_product_flash_attention_backward"),
      emulate<cudnn>("_scaled_dot_product_cudnn_attention"),
      emulate<cudnn_backward>("_scaled_dot_product_cudnn_attention_backward")};
}

}  // namespace devcheck::sim
