// --shapes-only: which host storages, backings among them, hold values that were never computed.
// Such a storage is "made up". It is also "unbacked" if no op reads or writes its bytes.
#pragma once

#include <ATen/core/TensorBase.h>

#include <optional>

namespace devcheck::sim {

inline bool is_shapes_only = false;

inline size_t largest_computed = 1 << 20;  // tests change it

// Masks, positions and token ids steer a program, so they stay real for longer.
inline size_t largest_real(c10::ScalarType dtype) {
  constexpr size_t kLargestIntegers = 64 << 20;
  return c10::isIntegralType(dtype, /*includeBool=*/true) ? kLargestIntegers : largest_computed;
}

// What a made-up tensor's elements are taken to be.
struct Placeholder {
  c10::ScalarType dtype;
  double value;
  int64_t period = 1;  // one element in so many has the value, and the others are 0

  // 1 for floating point, which is safe to divide by, and 0 for integers, which is a valid index.
  static Placeholder usual(c10::ScalarType dtype) {
    return {dtype, c10::isIntegralType(dtype, /*includeBool=*/true) ? 0.0 : 1.0};
  }
  bool is_in_range() const;
};

struct MadeUp {
  bool is_unbacked = false;
  std::optional<Placeholder> placeholder{};

  Placeholder as(c10::ScalarType dtype) const {
    return placeholder && placeholder->dtype == dtype ? *placeholder : Placeholder::usual(dtype);
  }
};
std::optional<MadeUp> find_made_up(const c10::Storage& host);
void set_made_up(const c10::Storage& host, std::optional<MadeUp> mark = MadeUp{});
bool is_unbacked(const c10::Storage& host);

// Memory that reads as zeros, and costs nothing until it is written.
c10::Allocator* lazy_allocator();

}  // namespace devcheck::sim
