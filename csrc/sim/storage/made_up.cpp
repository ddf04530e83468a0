#include "sim/storage/made_up.h"

#include "sim/core/fork_safe.h"
#include "sim/core/storage_table.h"
#include "sim/platform/memory.h"
#include "sim/storage/accounts.h"
#include "sim/storage/host_account.h"

namespace devcheck::sim {
namespace {

using MadeUpStorages = StorageTable<MadeUp>;
std::atomic<bool> has_made_up{false};

struct LazyAllocator final : c10::Allocator {
  struct Pages {
    void* start;
    size_t bytes;
  };

  static void unmap(void* context) {
    const std::unique_ptr<Pages> pages(static_cast<Pages*>(context));
    if (memory_settings.is_profiling) {
      release_pageable(pages->start);
    }
    platform::unmap_pages(pages->start, pages->bytes);
  }

  c10::DataPtr allocate(size_t bytes) override {
    bytes = std::max<size_t>(bytes, 1);
    void* start = platform::map_lazy_pages(bytes);
    TORCH_CHECK(start != nullptr, "the system refused ", bytes, " bytes of address space");
    if (memory_settings.is_profiling) {
      count_pageable(start, bytes);
    }
    return {start, new Pages{start, bytes}, unmap, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

[[gnu::noinline]] std::optional<MadeUp> find_made_up(const c10::Storage& host) {
  if (!has_made_up.load(std::memory_order_relaxed)) {
    return std::nullopt;
  }
  const Locked<MadeUpStorages> marks;
  const MadeUp* found = marks->find(host);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

[[gnu::noinline]] void set_made_up(const c10::Storage& host, std::optional<MadeUp> mark) {
  if (!host || !is_shapes_only) {
    return;
  }
  const Locked<MadeUpStorages> marks;
  if (!mark || host.nbytes() == 0) {
    return marks->erase(host);
  }
  has_made_up = true;
  marks->add(host, *mark) = *mark;
}

bool is_unbacked(const c10::Storage& host) {
  return find_made_up(host).value_or(MadeUp{}).is_unbacked;
}

c10::Allocator* lazy_allocator() {
  return &immortal<LazyAllocator>();
}

}  // namespace devcheck::sim
