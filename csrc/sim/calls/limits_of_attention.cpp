// The fused attention kernels give the batch and the heads an axis of their grid each.
#include "sim/calls/limits.h"

namespace devcheck::sim::limits {
namespace {

// Packed sequences have three dimensions, or one entry in their batch.
bool is_batch_of_heads(const Call& call) {
  const at::Tensor& query = call.tensor("query");
  return query.dim() == 4 && call.tensor("key").dim() == 4 && query.numel() > 0 &&
         call.tensor("key").numel() > 0;
}

template <int kHeads, bool kIsForward>
void flash_grid(const Call& call) {
  if (is_batch_of_heads(call)) {
    const at::Tensor& query = call.tensor("query");
    call.fit_grid(query.size(0), "batch entries");
    // For a single query, the heads that share a key are treated as a sequence.
    const bool is_regrouped = kIsForward && query.size(3 - kHeads) == 1;
    call.fit_grid((is_regrouped ? call.tensor("key") : query).size(kHeads), "heads");
  }
}

// The public op splits a large batch before it calls the private one.
template <int kHeads, bool kSplitsBatch>
void efficient_grid(const Call& call) {
  if (is_batch_of_heads(call)) {
    call.fit_grid(kSplitsBatch ? 0 : call.tensor("query").size(0), "batch entries");
    call.fit_grid(call.tensor("query").size(kHeads), "heads");
  }
}

void efficient_head_size(const Call& call) {
  constexpr int64_t kLargest = 65'536;
  const at::Tensor& value = call.tensor("value");
  if (is_batch_of_heads(call) && value.dim() == 4 && value.size(3) > kLargest) {
    call.refuse(
        "cutlassF: no kernel found to launch!",
        c10::str("its heads have a size of ", value.size(3), ", and CUDA takes ", kLargest),
        "check the order of the dimensions, or choose the math backend with sdpa_kernel");
  }
}

}  // namespace

std::vector<Limit> of_attention() {
  return {
      {{"_scaled_dot_product_flash_attention"}, flash_grid<1, true>},
      {{"_scaled_dot_product_flash_attention_backward"}, flash_grid<1, false>},
      {{"_flash_attention_forward"}, flash_grid<2, true>},
      {{"_scaled_dot_product_efficient_attention"}, efficient_grid<1, true>, 11, 14},
      {{"_efficient_attention_forward"}, efficient_grid<2, false>, 11, 14},
      {{"_scaled_dot_product_efficient_attention", "_efficient_attention_forward"},
       efficient_head_size}};
}

}  // namespace devcheck::sim::limits
