// Which attention backend CUDA takes for a call. CUDA's own chooser asks the driver; the checks
// that it shares with the CPU's come from PyTorch's header.
#include <ATen/Context.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/native/transformers/sdp_utils_cpp.h>
#include <c10/util/env.h>
#include <torch/version.h>

#include "sim/calls/limits.h"
#include "sim/core/gpu.h"
#include "sim/core/reports.h"
#include "sim/kernels/emulations.h"

namespace devcheck::sim {
namespace {

using at::SDPBackend;
using sdp::sdp_params;

// With `debug`, a check that fails warns why.
struct Checks {
  const sdp_params& call;
  bool debug;
  int sm = gpu().capability();

  template <typename... Words>
  bool require(bool holds, const Words&... words) const {
    if (!holds && debug) {
      TORCH_WARN(words...);
    }
    return holds;
  }

  template <typename... Shared>
  bool pass(Shared... shared) const {
    return (shared(call, debug) && ...);
  }

  bool is_dense() const { return sdp::has_only_dense_inputs(call); }
  c10::SymInt head(const at::Tensor& tensor) const { return tensor.sym_size(-1); }

  std::string heads() const {
    return c10::str(
        "Got Query.size(-1): ", head(call.query), ", Key.size(-1): ", head(call.key),
        ", Value.size(-1): ", head(call.value), " instead.");
  }

  bool is_on_device() const {
    return require(
        call.query.is_cuda(),
        "All tensors need to be on cuda device. Got query on device: ", call.query.device());
  }

  bool has_ampere(const char* backend) const {
    return require(
        sm >= 80, backend, " only supports gpu architectures in the range [sm80, sm121]. ",
        "Attempting to run on a sm ", sm / 10, ".", sm % 10, " gpu.");
  }

  bool has_dtype(bool takes_float) const {
    c10::SmallVector<at::ScalarType, 3> dtypes{at::kHalf};
    if (takes_float) {
      dtypes.push_back(at::kFloat);
    }
    if (sm >= 80) {
      dtypes.push_back(at::kBFloat16);
    }
    return sdp::check_tensor_dtype(call, dtypes, debug);
  }

  // A symbolic size passes, since comparing it would add a guard.
  bool fits_grid(const char* backend, int first_release) const {
    const auto size = [&](int64_t dim) {
      return call.query.sym_size(dim).maybe_as_int().value_or(1);
    };
    return require(
        TORCH_VERSION_MINOR < first_release || std::max(size(0), size(1)) <= limits::kGridHeight,
        backend,
        " does not support batch size or num_heads greater than 65535. Got batch size: ", size(0),
        ", num_heads: ", size(1));
  }

  bool flash_trains() const {
    const c10::SymInt size = head(call.query);
    return require(
        !(sm >= 86 && sm <= 89 && sdp::input_requires_grad(call) && size > 192 &&
          (size <= 224 || call.dropout > 0)),
        "Flash attention currently doesn't support training with head_dim ∈ (192, 224] or "
        "(head_dim ∈ (224, 256] and dropout > 0.0) on gpu architectures in the range[sm86, sm89].");
  }

  bool flash() const {
    const auto heads_fit = [&] {
      const c10::SymInt size = head(call.query);
      return (size == head(call.key) && size == head(call.value) && size <= 256) ||
             require(
                 false,
                 "Flash attention requires q,k,v to have the same last dimension and to be less "
                 "than or equal to 256. ",
                 heads());
    };
    const auto is_square = [&] {
      return require(
          !call.is_causal || !is_dense() || call.query.sym_size(-2) == call.key.sym_size(-2),
          "Flash attention does not support the is_causal flag when seqlen_q != seqlen_k.");
    };
    if (!(pass(sdp::check_runtime_disabled_flash) && is_on_device() &&
          pass(sdp::check_tensor_shapes, sdp::check_for_attn_mask) && heads_fit() &&
          has_ampere("Flash attention") && flash_trains() && is_square() && has_dtype(false))) {
      return false;
    }
    if (sdp::has_for_nested_inputs(call)) {
      return pass(sdp::check_batch_size_nested) &&
             require(
                 head(call.query) % 8 == 0,
                 "For NestedTensor inputs, Flash attention requires q,k,v to have the same last "
                 "dimension and to be a multiple of 8 and less than or equal to 256.") &&
             pass(sdp::check_for_seq_len_0_nested_tensor);
    }
    return !is_dense() || (pass(
                               sdp::check_batch_size_and_num_heads_dense<true>,
                               sdp::check_nonzero_sequence_lengths_dense,
                               sdp::check_last_dim_stride_equals_1_dense<true>) &&
                           fits_grid("Flash attention", 16));
  }

  bool efficient() const {
    const auto heads_fit = [&] {
      const bool is_half = call.query.element_size() == 2;
      const int64_t multiple = is_half ? 8 : sm >= 80 ? 4 : 1;
      const auto is_aligned = [&](const c10::SymInt& size) {
        return size > 0 && size % multiple == 0;
      };
      return (head(call.query) == head(call.key) && is_aligned(head(call.query)) &&
              is_aligned(head(call.value))) ||
             require(
                 false,
                 "Mem efficient attention requires last dimension of inputs to be divisible by ",
                 multiple, ". ", heads());
    };
    if (!(pass(sdp::check_runtime_disabled_mem_efficient) && is_on_device() &&
          pass(sdp::check_tensor_shapes) && heads_fit())) {
      return false;
    }
    if (sdp::has_for_nested_inputs(call) &&
        !pass(
            sdp::check_requires_grad_and_nested, sdp::check_batch_size_nested,
            sdp::check_for_seq_len_0_nested_tensor)) {
      return false;
    }
    return (!is_dense() || pass(
                               sdp::check_nonzero_sequence_lengths_dense,
                               sdp::check_last_dim_stride_equals_1_dense<false>,
                               sdp::check_batch_size_and_num_heads_dense<kEfficientGroupsHeads>)) &&
           has_dtype(true);
  }

  bool cudnn_takes_sizes() const {
    const c10::SymInt size = head(call.query), value_size = head(call.value);
    const int limit = sm == 90 ? 256 : sm == 100 && size == 192 && value_size == 128 ? 192 : 128;
    return require(
               size <= limit && value_size <= limit, "head_dim should be no more than ", limit) &&
           require(size % 8 == 0 && value_size % 8 == 0, "head_dim should be a multiple of 8") &&
           require(
               call.key.sym_size(2) != 1,
               "cudnn SDPA does not support key/value sequence length 1.") &&
           require(
               call.query.sym_size(2) != 1 || call.dropout == 0,
               "cudnn SDPA does not support query sequence length 1 with dropout.");
  }

  bool cudnn() const {
    const at::Context& context = at::globalContext();
    const bool must_repeat =
        context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly();
    return require(context.userEnabledCuDNNSDP(), "cuDNN attention has been runtime disabled.") &&
           require(
               !sdp::has_for_nested_inputs(call),
               "Experimental cuDNN SDPA nested tensor support is not enabled.") &&
           is_on_device() && pass(sdp::check_tensor_shapes) &&
           require(!must_repeat, "cuDNN SDPA is not deterministic.") && has_dtype(false) &&
           pass(sdp::check_attn_mask_shape) && has_ampere("cuDNN MHA") &&
           require(
               TORCH_VERSION_MINOR < 12 || call.dropout * 16 == std::floor(call.dropout * 16),
               "cuDNN dropout probability resolution is limited to 1/16.") &&
           (!is_dense() || (pass(
                                sdp::check_nonzero_sequence_lengths_dense,
                                sdp::check_last_dim_stride_equals_1_dense<true>,
                                sdp::check_batch_size_and_num_heads_dense<true, false>) &&
                            cudnn_takes_sizes() && fits_grid("cuDNN SDPA", 14)));
  }

  bool takes(SDPBackend backend) const {
    switch (backend) {
      case SDPBackend::flash_attention:
        return flash();
      case SDPBackend::efficient_attention:
        return efficient();
      case SDPBackend::cudnn_attention:
        return cudnn();
      default:
        return backend == SDPBackend::math && at::globalContext().userEnabledMathSDP();
    }
  }
};

// As on CUDA, the first call sets the order, even within a block that chose another.
void prefer_cudnn_on_new_gpus() {
  const int major = gpu().capability() / 10;
  if ((major == 9 || major == 10) &&
      c10::utils::check_env("TORCH_CUDNN_SDPA_DEPRIORITIZED") != true) {
    std::vector<int64_t> order;
    for (const SDPBackend backend :
         {SDPBackend::cudnn_attention, SDPBackend::flash_attention, SDPBackend::efficient_attention,
          SDPBackend::math}) {
      order.push_back(static_cast<int64_t>(backend));
    }
    at::globalContext().setSDPPriorityOrder(order);
  }
}

std::optional<SDPBackend> backend_on(int sm, const sdp_params& call) {
  for (const SDPBackend backend : at::globalContext().sDPPriorityOrder()) {
    if (Checks{call, false, sm}.takes(backend)) {
      return backend;
    }
  }
  return std::nullopt;
}

// An upper bound on what the math backend needs beyond a fused one: four float32 copies of the
// scores and of the inputs.
double bytes_for_math(const sdp_params& call) {
  const at::Tensor &query = call.query, &key = call.key;
  // A traced call stands for any number of real ones.
  if (query.is_nested() || query.key_set().has(c10::DispatchKey::Python) || query.dim() < 2) {
    return INFINITY;
  }
  const auto size = [](const at::Tensor& it, int dim) { return static_cast<double>(it.size(dim)); };
  const double rows = size(query, -2), columns = size(key, -2), width = size(query, -1);
  const double heads = static_cast<double>(query.numel()) / std::max(rows * width, 1.0);
  return 16 * heads * (rows * columns + (rows + 2 * columns) * width);
}

void compare_with_other_gpus(const sdp_params& call, SDPBackend own) {
  const OtherAttention asked_for = *Locked<OtherAttention>();
  for (const auto& [sm, unused] : asked_for) {
    const auto theirs = backend_on(sm, call);
    if (!theirs || (theirs == SDPBackend::math) != (own == SDPBackend::math)) {
      const double bytes = theirs ? bytes_for_math(call) : INFINITY;
      const Site site = current_site();
      const Locked<OtherAttention> others;
      OtherKernel& kernel = (*others)[sm];
      kernel.site = kernel.site != 0 ? kernel.site : site;
      (theirs && own == SDPBackend::math ? kernel.bytes_less : kernel.bytes_more) += bytes;
    }
  }
}

int64_t choose(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
    std::optional<double> /*scale*/, bool grouped) {
  [[maybe_unused]] static const bool once = (prefer_cudnn_on_new_gpus(), true);
  at::Context& context = at::globalContext();
  TORCH_CHECK(
      context.userEnabledMathSDP() || context.userEnabledFlashSDP() ||
          context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP(),
      "No viable backend for scaled_dot_product_attention was found. This is likely due to "
      "turning off both the math kernel and the fused kernels.");
  const sdp_params call{query, key, value, mask, dropout, is_causal, grouped};
  if (const auto backend = backend_on(gpu().capability(), call)) {
    compare_with_other_gpus(call, *backend);
    return static_cast<int64_t>(*backend);
  }
  const Checks aloud{call, true};
  TORCH_WARN("Memory efficient kernel not used because:");
  aloud.efficient();
  TORCH_WARN("Flash attention kernel not used because:");
  aloud.flash();
  TORCH_WARN("cuDNN attention kernel not used because:");
  aloud.cudnn();
  report_refusal(
      "aten::scaled_dot_product_attention", "No available kernel. Aborting execution.",
      c10::str("none of the enabled backends takes this call on the ", gpu().name),
      "the warnings give each backend's reason; change that, or enable SDPBackend.MATH as well");
}

void fused_sdp_choice(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto [query, key, value, mask, dropout, is_causal, scale, grouped] =
      pop_arguments<8>(stack);
  const auto batched = [](const c10::IValue& given) {
    const at::Tensor& tensor = given.toTensor();
    return TORCH_VERSION_MINOR >= 14 && tensor.dim() == 3 ? tensor.unsqueeze(0) : tensor;
  };
  torch::jit::push(
      stack, choose(
                 batched(query), batched(key), batched(value), mask.toOptional<at::Tensor>(),
                 dropout.toDouble(), is_causal.toBool(), std::nullopt, grouped.toBool()));
}

}  // namespace

bool attention_backend_takes(
    int backend, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, double dropout, bool is_causal, bool grouped,
    bool debug) {
  const sdp_params call{query, key, value, mask, dropout, is_causal, grouped};
  return Checks{call, debug}.takes(static_cast<SDPBackend>(backend));
}

std::vector<std::string> register_attention_choice() {
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose);
  emulate<fused_sdp_choice>("_fused_sdp_choice", c10::DispatchKey::NestedTensorCUDA);
  return {emulate<fused_sdp_choice>("_fused_sdp_choice")};
}

}  // namespace devcheck::sim
