#include "sim/device/address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

namespace devcheck::sim {

bool AddressSpace::reserve() {
  void* base = mmap(
      nullptr, kRegions << kRegionBits, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
      0);
  base_ = base == MAP_FAILED ? 0 : reinterpret_cast<uintptr_t>(base);
  return base_ != 0;
}

bool AddressSpace::contains(const void* address) const {
  return base_ != 0 && reinterpret_cast<uintptr_t>(address) - base_ < (kRegions << kRegionBits);
}

void* AddressSpace::acquire(size_t bytes, void* owner) {
  const int bits = std::max<int>(kSmallestBits, std::bit_width(bytes - 1));
  if (base_ == 0 || bits > kRegionBits) {
    return nullptr;
  }
  const size_t index = bits - kSmallestBits;
  Region& region = regions_[index];
  size_t slot = region.owners.size();
  if (!region.free_slots.empty()) {
    slot = region.free_slots.back();
    region.free_slots.pop_back();
    region.owners[slot] = owner;
  } else if (slot >> (kRegionBits - bits) == 0) {
    region.owners.push_back(owner);
  } else {
    return nullptr;
  }
  return reinterpret_cast<void*>(base_ + (index << kRegionBits) + (slot << bits));
}

AddressSpace::Place AddressSpace::locate(const void* address) const {
  const size_t offset = reinterpret_cast<uintptr_t>(address) - base_;
  const size_t region = offset >> kRegionBits;
  return {region, (offset - (region << kRegionBits)) >> (region + kSmallestBits)};
}

void AddressSpace::release(void* address) {
  if (contains(address)) {
    const auto [region, slot] = locate(address);
    regions_[region].owners[slot] = nullptr;
    regions_[region].free_slots.push_back(slot);
  }
}

void* AddressSpace::owner_of(const void* address) const {
  if (!contains(address)) {
    return nullptr;
  }
  const auto [region, slot] = locate(address);
  return slot < regions_[region].owners.size() ? regions_[region].owners[slot] : nullptr;
}

}  // namespace devcheck::sim
