// One allocation on a device.
#pragma once

#include <c10/core/Storage.h>

#include "sim/memory/peak_profile.h"
#include "sim/origins/sites.h"
#include "sim/races/detector.h"
#include "sim/storage/marks.h"
#include "sim/storage/pool.h"

namespace devcheck::sim {

struct Block {
  c10::Storage backing;  // null for a workspace
  size_t bytes;
  c10::DeviceIndex device;
  Origin origin;
  void* address = nullptr;

  c10::StreamId stream = 0;
  Chunk* chunk = nullptr;     // its place in the allocator, until it is freed
  bool is_counted = false;    // or else it is an emulation's
  bool is_derived = false;    // from other tensors on its device
  bool awaits_dtype = false;  // which under --shapes-only decides whether it is unbacked
  uint32_t step = 0;
  ProfileEntry profile_entry;
  std::shared_ptr<const Calls> calls;  // only while the history is recorded

  Timeline owner = 0;         // of the stream that allocated it
  uint64_t frees_before = 0;  // frees_in_use at its allocation; 0 after its first write
  History history;
  std::vector<Timeline> recorded_streams;  // from record_stream()

  Marks marks;

  std::unique_ptr<Pooled> pooled;  // null outside the pools of graphs
  // A graph may hold a block that the program has freed. It then keeps its bytes.
  int holders = 1;  // under the lock of the accounts
  bool is_freed = false;
  Site freed_at = 0;
};

// For this thread's stream and pool. It has no address yet.
std::unique_ptr<Block> new_block(
    c10::Storage backing, size_t bytes, c10::DeviceIndex device, Origin origin);

}  // namespace devcheck::sim
