#include "sim/core/address_space.h"

#include <algorithm>

#include "sim/platform/memory.h"

namespace devcheck::sim {

bool AddressSpace::reserve() {
  if (const void* start = platform::reserve_unreadable(kBytes + kAlignment)) {
    base_ = (reinterpret_cast<uintptr_t>(start) / kAlignment + 1) * kAlignment;
    gaps_ = {{base_, kBytes}};
  }
  return is_reserved();
}

bool AddressSpace::contains(const void* address) const {
  return is_reserved() && reinterpret_cast<uintptr_t>(address) - base_ < kBytes;
}

uintptr_t AddressSpace::acquire(size_t bytes) {
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& it) { return it.second >= bytes; });
  if (gap == gaps_.end()) {
    return 0;
  }
  const auto [address, length] = *gap;
  gaps_.erase(gap);
  if (length > bytes) {
    gaps_[address + bytes] = length - bytes;
  }
  return address;
}

size_t AddressSpace::left() const {
  size_t bytes = 0;
  for (const auto& [_, length] : gaps_) {
    bytes += length;
  }
  return bytes;
}

void AddressSpace::release(uintptr_t address, size_t bytes) {
  if (const auto next = gaps_.extract(address + bytes)) {
    bytes += next.mapped();
  }
  const auto after = gaps_.upper_bound(address);
  if (after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == address) {
    std::prev(after)->second += bytes;
  } else {
    gaps_[address] = bytes;
  }
}

}  // namespace devcheck::sim
