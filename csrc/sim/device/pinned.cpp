#include "sim/device/pinned.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <map>

#include "sim/support/fork_safe.h"

namespace devcheck::sim {
namespace {

struct Pinned {
  std::map<uintptr_t, size_t> ranges;
  at::HostStats stats;
};

void free_pinned(void* address) {
  unpin(address);
  c10::free_cpu(address);
}

struct PinnedAllocator final : at::HostAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* address = c10::alloc_cpu(bytes);
    if (address != nullptr) {
      pin(address, bytes);
    }
    return {address, address, free_pinned, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool record_event(void* address, void*, c10::Stream) override { return is_pinned(address); }
  void empty_cache() override {}
  at::HostStats get_stats() override { return Locked<Pinned>()->stats; }
  void reset_accumulated_stats() override {
    Locked<Pinned>()->stats.allocated_bytes.reset_accumulated();
  }
  void reset_peak_stats() override { Locked<Pinned>()->stats.allocated_bytes.reset_peak(); }
};

}  // namespace

void install_pinned_memory() {
  at::setHostAllocator(c10::kCUDA, &immortal<PinnedAllocator>(), /*priority=*/255);
}

c10::Allocator* pinned_allocator() {
  return &immortal<PinnedAllocator>();
}

std::span<char> pinned_block_at(const void* address) {
  const auto place = reinterpret_cast<uintptr_t>(address);
  const Locked<Pinned> pinned;
  const auto after = pinned->ranges.upper_bound(place);
  if (after == pinned->ranges.begin()) {
    return {};
  }
  const auto [start, bytes] = *std::prev(after);
  return place - start < bytes ? std::span(reinterpret_cast<char*>(start), bytes)
                               : std::span<char>();
}

bool is_pinned(const void* address) {
  return !pinned_block_at(address).empty();
}

bool pin(const void* address, size_t bytes) {
  const Locked<Pinned> pinned;
  const bool is_new = pinned->ranges.emplace(reinterpret_cast<uintptr_t>(address), bytes).second;
  if (is_new) {
    pinned->stats.allocated_bytes.increase(bytes);
  }
  return is_new;
}

bool unpin(const void* address) {
  const Locked<Pinned> pinned;
  const auto range = pinned->ranges.extract(reinterpret_cast<uintptr_t>(address));
  if (range) {
    pinned->stats.allocated_bytes.decrease(range.mapped());
  }
  return !range.empty();
}

}  // namespace devcheck::sim
