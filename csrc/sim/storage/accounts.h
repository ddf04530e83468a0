// Each device's memory as CUDA would count it: where a block lies, and whether it fits.
#pragma once

#include <c10/util/FunctionRef.h>

#include <deque>

#include "sim/core/devices.h"
#include "sim/memory/cache.h"
#include "sim/storage/block.h"

namespace devcheck::sim {

// For torch.cuda.memory._record_memory_history().
struct TraceEntry {
  const char* action;
  uintptr_t address;
  size_t bytes;
  c10::StreamId stream;
  PoolId pool;
  int64_t microseconds;
  std::shared_ptr<const Calls> calls;
};

struct Account {
  explicit Account(AddressSpace& addresses) : cache(addresses) {}

  Cache cache;
  size_t in_tensors = 0;  // what --memory limits
  double fraction = 1;
  std::optional<PeakProfile> peak_profile;
  std::deque<TraceEntry> trace;
};

// Used through Locked<Accounts>.
struct Accounts {
  Account& of(c10::DeviceIndex device);
  // Null unless a tensor's memory is there.
  Block* block_at(const void* address) const;
  void for_each_block(c10::DeviceIndex device, c10::function_ref<void(const Block&)> visit);

  AddressSpace addresses;
  Cache uncounted{addresses};
  std::array<std::unique_ptr<Account>, kMaxDevices> by_device;
  CacheOptions options;
  size_t trace_length = 0;
  std::shared_ptr<const Calls> calls;  // of the thread that holds the lock
  std::map<std::pair<Site, int>, int64_t> placements;
};

struct MemorySettings {
  bool is_profiling = false;
  std::atomic<bool> records_calls{false};
  std::atomic<uint32_t> step{0};  // advances with each batch and each backward pass
};
inline MemorySettings memory_settings;
inline constinit thread_local bool is_in_optimizer = false;
// How often this thread has run out. The error is Python's, so its type tells C++ nothing.
inline constinit thread_local uint64_t shortages = 0;

// Gives the block its address, or raises CUDA's error. No lock may be held.
void allocate_block(Block& block);
// The same, but false if it does not fit.
bool try_allocate_block(Block& block);
// With the lock held.
void deallocate_block(Accounts& accounts, Block& block);
// Call before taking the lock. Null unless the history is being recorded.
std::shared_ptr<const Calls> calls_for_history();

// Raises at once for a size that no device could hold, before the host tries to supply it.
void check_could_fit(size_t bytes, c10::DeviceIndex device);
size_t free_memory(c10::DeviceIndex device);

// While one lives, this thread's allocations are ours and not CUDA's, and so count for nothing.
class Uncounted {
 public:
  Uncounted() { ++depth; }
  Uncounted(const Uncounted&) = delete;
  ~Uncounted() { --depth; }
  static bool is_on() { return depth > 0; }

 private:
  static inline constinit thread_local int depth = 0;
};

void set_memory_fraction(c10::DeviceIndex device, double fraction);
// Takes over what PyTorch has parsed of PYTORCH_CUDA_ALLOC_CONF.
void read_allocator_settings();
void set_trace_length(size_t entries, bool clears);
void empty_caches();
void retire_pool(PoolId pool);

bool is_in_backward();

}  // namespace devcheck::sim
