// The addresses that device tensors show. They lie in a reservation that the host cannot read, so
// code that dereferences one faults as it would on a GPU. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace devcheck::sim {

class AddressSpace {
 public:
  // False if the system refuses, as under `ulimit -v`. The addresses are then mere numbers.
  bool reserve();
  bool is_reserved() const { return base_ != 0; }
  bool contains(const void* address) const;

  // 0 if no range of that size is left.
  uintptr_t acquire(size_t bytes);
  size_t left() const;
  void release(uintptr_t address, size_t bytes);

 private:
  static constexpr size_t kBytes = size_t{1} << 44;
  static constexpr size_t kAlignment = size_t{2} << 20;  // as of cudaMalloc's large results

  uintptr_t base_ = 0;
  std::map<uintptr_t, size_t> gaps_{{kAlignment, kBytes}};
};

}  // namespace devcheck::sim
