// One allocation on a device.
#pragma once

#include <c10/core/Storage.h>

#include "sim/graphs/pool.h"
#include "sim/origins/sites.h"
#include "sim/races/detector.h"

namespace devcheck::sim {

struct Block {
  c10::Storage backing;
  size_t bytes;
  c10::DeviceIndex device;
  Origin origin;
  void* address = nullptr;

  Timeline owner = 0;          // of the stream that allocated it
  uint64_t ghosts_before = 0;  // how many had been made by then; 0 after its first write
  History history;
  std::vector<Timeline> keepers;  // from record_stream()

  std::unique_ptr<Pooled> pooled;  // null outside the pools of graphs
  // A graph may hold a block that the program has freed. It then keeps its bytes and its address.
  int holders = 1;  // under memory.cpp's lock
  bool is_freed = false;
  Site freed_at = 0;

  size_t rounded() const {
    constexpr size_t kGranule = 512;  // the caching allocator's
    return (bytes + kGranule - 1) / kGranule * kGranule;
  }
};

}  // namespace devcheck::sim
