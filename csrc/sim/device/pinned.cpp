#include "sim/device/pinned.h"

#include <ATen/core/CachingHostAllocator.h>
#include <sys/mman.h>

#include <map>

#include "sim/races/host_guard.h"
#include "sim/support/fork_safe.h"

namespace devcheck::sim {
namespace {

struct Pinned {
  std::map<const void*, PinnedBlock> blocks;
  at::HostStats stats;
};

bool add_block(const PinnedBlock& block) {
  const Locked<Pinned> pinned;
  const bool is_new = pinned->blocks.emplace(block.start, block).second;
  if (is_new) {
    pinned->stats.allocated_bytes.increase(block.bytes);
  }
  return is_new;
}

struct Mapping {
  void* start;
  size_t bytes;
};

void free_pinned(void* context) {
  const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(context));
  unpin(mapping->start);
  munmap(mapping->start, mapping->bytes);
}

struct PinnedAllocator final : at::HostAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) {
      return {nullptr, nullptr, free_pinned, c10::kCPU};
    }
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK(start != MAP_FAILED, "cannot allocate ", bytes, " bytes of pinned memory");
    add_block({start, bytes, new_origin(), /*has_own_pages=*/true});
    return {start, new Mapping{start, bytes}, free_pinned, c10::kCPU};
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
  const Locked<Pinned> pinned;
  const auto entry = pinned->blocks.extract(address);
  if (entry) {
    pinned->stats.allocated_bytes.decrease(entry.mapped().bytes);
  }
  return !entry.empty();
}

}  // namespace devcheck::sim
