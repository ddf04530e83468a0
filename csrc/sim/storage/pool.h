// A private pool of memory. What was allocated in it stays valid for its graphs after it is freed,
// and later captures into the pool use it again.
#pragma once

#include <c10/core/Storage.h>
#include <c10/core/Stream.h>

#include <map>
#include <memory>

#include "sim/core/clock.h"
#include "sim/memory/cache.h"

namespace devcheck::sim {

struct Block;

class Pool {
 public:
  explicit Pool(PoolId id) : id(id) {}
  ~Pool();

  // Gives a block that a capture has just made the bytes of a freed one, if one of the same size
  // and stream is there. Graphs that share the pool then overwrite each other as on a GPU.
  void place(Block& block);
  void take_back(const Block& block);

  const PoolId id;

 private:
  using Kind = std::pair<Timeline, size_t>;
  std::map<Kind, std::map<uint64_t, c10::Storage>> freed_;  // by slot, as by address on a GPU
  uint64_t slots_ = 0;
  size_t dropped_bytes_ = 0;
};

struct Pooled {
  std::weak_ptr<Pool> pool;
  PoolId id;
  uint64_t capture = 0;  // the number of the one that allocated it, if any did
  uint64_t slot = 0;     // 0 until it is placed
};

// What an allocation needs to know of a capture. access/capture.h has the rest.
struct CaptureState {
  uint64_t number = 0;
  std::shared_ptr<Pool> pool;
};
// Use it through Locked.
using CapturedStreams = std::unordered_map<c10::Stream, std::shared_ptr<CaptureState>>;
inline std::atomic<int> capture_count{0};

// Null unless that stream, or one of that device, is being captured.
std::shared_ptr<CaptureState> capture_state_of(c10::Stream stream);
std::shared_ptr<CaptureState> capture_state_on(c10::DeviceIndex device);

// torch.cuda.use_mem_pool(), for this thread.
void enter_pool(c10::DeviceIndex device, std::shared_ptr<Pool> pool);
void leave_pool();

// Null if an allocation made now on `device` is an ordinary one.
std::unique_ptr<Pooled> pool_in_use(c10::DeviceIndex device);

}  // namespace devcheck::sim
