// The values that a program sees where none was computed: 1 for floating point, which is safe to
// divide by and to take the log of, and 0 for integers, which is a valid index.
#pragma once

#include <ATen/core/Tensor.h>

#include "sim/shapes/made_up.h"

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
bool is_hollow(const at::Tensor& host);

bool fills_its_storage(const at::Tensor& tensor);

int64_t placeholder_value(c10::ScalarType dtype, MadeUp mark);
// A made-up host tensor, hollow or else full of `value`. Without `strides` it is contiguous.
at::Tensor make_up(
    c10::ScalarType dtype, c10::IntArrayRef sizes, c10::OptionalIntArrayRef strides = std::nullopt,
    std::optional<int64_t> value = std::nullopt);
// Does the same to a tensor that exists.
void overwrite_with_placeholder(
    const at::Tensor& host, std::optional<int64_t> value = std::nullopt);

}  // namespace devcheck::sim
