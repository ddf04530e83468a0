// A model of PyTorch's caching allocator for one device: bookkeeping over sizes, with no bytes
// behind it. Not thread-safe.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <functional>
#include <limits>
#include <map>
#include <set>
#include <vector>

#include "sim/core/address_space.h"

namespace devcheck::sim {

using PoolId = c10::MempoolId_t;  // (0, 0) is the ordinary one
inline constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();

constexpr size_t round_up(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

struct Chunk;

// An entry in a set of free chunks. Mutable, so that a chunk which sorts alike can replace it.
struct Shelved {
  mutable Chunk* chunk;
  operator Chunk*() const { return chunk; }
};

// By size, then by age of segment and by address, as PyTorch prefers them.
struct ByFit {
  using is_transparent = void;
  bool operator()(const Chunk* a, const Chunk* b) const;
  bool operator()(const Chunk* chunk, size_t bytes) const;
};
using FreeChunks = std::set<Shelved, ByFit>;

// What is cached for one stream, pool and class of sizes. Nothing passes between shelves.
struct Shelf {
  c10::StreamId stream;
  PoolId pool;
  bool is_small;
  FreeChunks free{};
};

// One cudaMalloc, or with expandable segments one range of addresses.
struct Segment {
  Shelf* shelf;
  size_t bytes;
  uint64_t serial;
  bool is_expandable;
  Chunk* first = nullptr;
};

struct Chunk {
  enum class State { kFree, kUsed, kPending, kUnmapped };

  uintptr_t address;
  size_t bytes;
  Segment* segment;
  State state;
  Chunk *before = nullptr, *after = nullptr;
  size_t requested = 0;
  void* owner = nullptr;
  FreeChunks::iterator place{};  // while it is on its shelf
};

// What PYTORCH_CUDA_ALLOC_CONF sets.
struct CacheOptions {
  bool is_expandable = false;
  size_t large_segment = 20 << 20;
  size_t largest_split = kUnlimited;
  size_t unsplit_slack = 20 << 20;
  std::vector<size_t> divisions;  // of each power of two from 1 MiB up; empty for none
};

class Cache {
 public:
  using State = Chunk::State;
  struct Request {
    size_t bytes;
    c10::StreamId stream = 0;
    PoolId pool{};
    bool is_capturing = false;
  };
  struct Event {
    const char* action;  // as in a snapshot's trace
    uintptr_t address;
    size_t bytes;
    const Shelf& shelf;
  };

  explicit Cache(AddressSpace& addresses) : addresses_(addresses) {}
  Cache(const Cache&) = delete;
  ~Cache();

  // Null if it does not fit.
  Chunk* allocate(const Request& request);
  // What another stream has used comes back at the next allocation, as if that stream were done.
  void free(Chunk* chunk, bool was_on_other_streams = false);
  void empty();
  void reset_peaks();
  void reset_totals();
  // Lets the cache give back what is free in a private pool.
  void retire(PoolId pool) { retired_.insert(pool); }

  // What it would ask the device for.
  size_t segment_for(size_t bytes) const;
  const Chunk* chunk_at(uintptr_t address) const;
  const std::map<uintptr_t, Segment>& segments() const { return segments_; }
  size_t allocated() const { return stats.allocated_bytes[0].current; }
  size_t reserved() const { return stats.reserved_bytes[0].current; }

  CacheOptions options;
  size_t device_bytes = 0;
  size_t capacity = kUnlimited;  // what the device can supply
  size_t allowed = kUnlimited;   // by the memory fraction
  c10::CachingDeviceAllocator::DeviceStats stats;
  std::function<void(const Event&)> on_event;
  std::function<void(size_t reserved)> on_reserved;

 private:
  size_t rounded(size_t bytes) const;
  Shelf& shelf_for(const Request& request, bool is_small);
  Chunk* find_cached(Shelf& shelf, size_t bytes);
  Chunk* take_new(Shelf& shelf, size_t bytes);
  void reclaim(Chunk* chunk);
  void reclaim_pending();
  bool release_oversized(Shelf& shelf, size_t bytes);

  Chunk* add_segment(Shelf& shelf, size_t bytes, bool is_expandable);
  void remove_segment(Chunk* whole);
  void count_reserved(const Chunk& chunk, bool is_taken);
  void tell(const char* action, const Chunk& chunk, size_t bytes) const {
    if (on_event) [[unlikely]] {
      on_event({action, chunk.address, bytes, *chunk.segment->shelf});
    }
  }

  // expandable.cpp
  size_t page_of(const Shelf& shelf) const;
  Chunk* find_room(Shelf& shelf, size_t bytes);
  Chunk* expand(Shelf& shelf, size_t bytes);
  void shrink(Chunk* chunk);

  // Each takes and gives chunks that are on no shelf.
  Chunk* split(Chunk* chunk, size_t first_bytes);  // returns the second part
  Chunk* merge_with_neighbours(Chunk* chunk, const Chunk* left_shelved = nullptr);
  void shelve(Chunk* chunk);
  Chunk* unshelve(Chunk* chunk);
  // Lists `chunk` as free instead of the entry at `place`, which it was merged with or split from.
  void shelve_instead(FreeChunks::iterator place, Chunk* chunk);

  AddressSpace& addresses_;
  std::map<std::tuple<c10::StreamId, PoolId, bool>, Shelf> shelves_;
  std::array<Shelf*, 2> last_shelves_{};
  std::map<uintptr_t, Segment> segments_;
  std::vector<Chunk*> pending_;
  // Each saves a malloc in every op.
  std::vector<Chunk*> spare_;
  std::vector<FreeChunks::node_type> spare_nodes_;
  std::set<PoolId> retired_;
  uint64_t serials_ = 0;
};

}  // namespace devcheck::sim
