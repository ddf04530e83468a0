// The addresses that device tensors show. They lie in a reservation that the host cannot read, so
// code that dereferences one faults as it would on a GPU. Not thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace devcheck::sim {

class AddressSpace {
 public:
  // False if the system refuses, as under `ulimit -v`.
  bool reserve();
  bool contains(const void* address) const;

  // Null if nothing is reserved or no slot of that size is left.
  void* acquire(size_t bytes, void* owner);
  void release(void* address);
  void* owner_of(const void* address) const;

 private:
  // Each power-of-two size has a region of equal slots, which makes every operation O(1).
  static constexpr int kSmallestBits = 9;
  static constexpr int kRegionBits = 37;
  static constexpr size_t kRegions = kRegionBits - kSmallestBits + 1;

  struct Region {
    std::vector<void*> owners;
    std::vector<size_t> free_slots;
  };
  struct Place {
    size_t region;
    size_t slot;
  };
  Place locate(const void* address) const;

  uintptr_t base_ = 0;
  std::array<Region, kRegions> regions_;
};

}  // namespace devcheck::sim
