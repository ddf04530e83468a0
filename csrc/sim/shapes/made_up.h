// --shapes-only: which host storages, backings among them, hold values that were never computed.
// Such a storage is "made up". It is also "hollow" if no op reads or writes its bytes.
#pragma once

#include <ATen/core/TensorBase.h>

#include <atomic>
#include <optional>

#include "sim/origins/sites.h"

namespace devcheck::sim {

inline bool is_shapes_only = false;
inline std::atomic<bool> has_made_up{false};

inline size_t largest_computed = 1 << 20;  // tests change it

// Masks, positions and token ids steer a program, so they stay real for longer.
inline size_t largest_real(c10::ScalarType dtype) {
  constexpr size_t kLargestIntegers = 64 << 20;
  return c10::isIntegralType(dtype, /*includeBool=*/true) ? kLargestIntegers : largest_computed;
}

struct MadeUp {
  bool is_hollow = false;
  bool truth = false;  // what a hollow mask stands for
};
std::optional<MadeUp> find_made_up(const c10::Storage& host);
void set_made_up(const c10::Storage& host, std::optional<MadeUp> mark = MadeUp{});
bool is_hollow(const c10::Storage& host);

// Memory that reads as zeros, and costs nothing until it is written.
c10::Allocator* lazy_allocator();

// Lines that read a made-up value, with their ops.
using ReadCounts = std::map<std::pair<Site, std::string>, int64_t>;
void count_read(const std::string& op);
ReadCounts take_read_counts();

}  // namespace devcheck::sim
