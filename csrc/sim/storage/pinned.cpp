#include "sim/storage/pinned.h"

#include <ATen/core/CachingHostAllocator.h>

#include <bit>
#include <map>
#include <set>

#include "sim/core/fork_safe.h"
#include "sim/platform/memory.h"
#include "sim/storage/host_account.h"
#include "sim/storage/made_up.h"
#include "sim/storage/pinned_races.h"

namespace devcheck::sim {
namespace {

struct Pinned {
  std::map<const void*, PinnedBlock> blocks;
  // PyTorch rounds pinned memory up to a power of two and caches it. We only count as it would.
  at::HostStats stats;
  std::multiset<size_t> cached;
};

bool add_block(const PinnedBlock& block) {
  return Locked<Pinned>()->blocks.emplace(block.start, block).second;
}

void count_request(size_t bytes) {
  const Locked<Pinned> pinned;
  if (!pinned->cached.extract(bytes = std::bit_ceil(bytes))) {
    pinned->stats.allocations.increase(1);
    pinned->stats.allocated_bytes.increase(bytes);
    set_pinned_bytes(pinned->stats.allocated_bytes.current);
  }
  pinned->stats.active_requests.increase(1);
  pinned->stats.active_bytes.increase(bytes);
}

void count_release(size_t bytes) {
  const Locked<Pinned> pinned;
  pinned->cached.insert(bytes = std::bit_ceil(bytes));
  pinned->stats.active_requests.decrease(1);
  pinned->stats.active_bytes.decrease(bytes);
}

void reset_stats(void (c10::CachingAllocator::Stat::*reset)()) {
  const Locked<Pinned> pinned;
  at::HostStats& all = pinned->stats;
  for (auto* stat :
       {&all.allocations, &all.allocated_bytes, &all.active_requests, &all.active_bytes}) {
    (stat->*reset)();
  }
}

struct Mapping {
  void* start;
  size_t bytes;
};

void free_pinned(void* context) {
  const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(context));
  unpin(mapping->start);
  count_release(mapping->bytes);
  platform::unmap_pages(mapping->start, mapping->bytes);
}

struct PinnedAllocator final : at::HostAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) {
      return {nullptr, nullptr, free_pinned, c10::kCPU};
    }
    void* start = is_shapes_only ? platform::map_lazy_pages(bytes) : platform::map_pages(bytes);
    TORCH_CHECK(start != nullptr, "cannot allocate ", bytes, " bytes of pinned memory");
    add_block({start, bytes, new_origin(), /*is_ours=*/true});
    count_request(bytes);
    return {start, new Mapping{start, bytes}, free_pinned, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool record_event(void* address, void*, c10::Stream) override { return is_pinned(address); }
  void empty_cache() override {
    const Locked<Pinned> pinned;
    for (const size_t bytes : std::exchange(pinned->cached, {})) {
      pinned->stats.allocations.decrease(1);
      pinned->stats.allocated_bytes.decrease(bytes);
    }
    set_pinned_bytes(pinned->stats.allocated_bytes.current);
  }
  at::HostStats get_stats() override { return Locked<Pinned>()->stats; }
  void reset_accumulated_stats() override {
    reset_stats(&c10::CachingAllocator::Stat::reset_accumulated);
  }
  void reset_peak_stats() override { reset_stats(&c10::CachingAllocator::Stat::reset_peak); }
};

}  // namespace

void install_pinned_memory() {
  at::setHostAllocator(c10::kCUDA, &immortal<PinnedAllocator>(), /*priority=*/255);
}

c10::Allocator* pinned_allocator() {
  return &immortal<PinnedAllocator>();
}

std::optional<PinnedBlock> pinned_block_at(const void* address) {
  const Locked<Pinned> pinned;
  const auto after = pinned->blocks.upper_bound(address);
  if (after == pinned->blocks.begin()) {
    return std::nullopt;
  }
  const PinnedBlock& block = std::prev(after)->second;
  const bool holds_it = address < static_cast<char*>(block.start) + block.bytes;
  return holds_it ? std::optional(block) : std::nullopt;
}

bool is_pinned(const void* address) {
  return pinned_block_at(address).has_value();
}

bool pin(const void* address, size_t bytes) {
  return add_block({const_cast<void*>(address), bytes, new_origin()});
}

bool unpin(const void* address) {
  forget_pinned(address);
  return Locked<Pinned>()->blocks.erase(address) > 0;
}

}  // namespace devcheck::sim
