// The values that a program sees where none was computed.
#pragma once

#include <ATen/core/Tensor.h>

#include "sim/storage/made_up.h"

namespace devcheck::sim {

// While one lives, this thread's CPU ops run as they are.
class Computing {
 public:
  Computing() : was_on_(std::exchange(is_on, true)) {}
  Computing(const Computing&) = delete;
  ~Computing() { is_on = was_on_; }

  static inline constinit thread_local bool is_on = false;

 private:
  const bool was_on_;
};

// Of a dense host tensor. Others have no storage to ask.
std::optional<MadeUp> find_made_up(const at::Tensor& host);
bool is_unbacked(const at::Tensor& host);

inline bool holds_no_numbers(c10::ScalarType dtype) {
  return c10::isBitsType(dtype) || dtype == at::kFloat4_e2m1fn_x2;
}

// A host tensor that is not marked as made up.
at::Tensor full_of(const Placeholder& placeholder, c10::IntArrayRef sizes);
// A made-up host tensor, which is unbacked if it has more than `most_bytes`. Without `strides` it
// is contiguous.
at::Tensor make_up(
    const Placeholder& placeholder, c10::IntArrayRef sizes,
    c10::OptionalIntArrayRef strides = std::nullopt, size_t most_bytes = largest_computed);
// Does the same to a tensor that exists.
void overwrite_with(const Placeholder& placeholder, const at::Tensor& host);

int64_t count_true(const at::Tensor& mask);

}  // namespace devcheck::sim
