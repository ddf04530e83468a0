#include "sim/device/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <cstring>

#include "sim/device/gpu.h"
#include "sim/device/runtime.h"
#include "sim/device/streams.h"
#include "sim/memory/accounts.h"
#include "sim/races/device_checks.h"
#include "sim/shapes/made_up.h"
#include "sim/support/fork_safe.h"
#include "sim/support/reports.h"

namespace devcheck::sim {
namespace {

using c10::CachingDeviceAllocator::DeviceStats;

thread_local bool is_resizing = false;

// With the lock held. The caller destroys the result after releasing it.
std::unique_ptr<Block> let_go(Block* block) {
  return std::unique_ptr<Block>(--block->holders > 0 ? nullptr : block);
}

// The deleters of a device DataPtr, whose context is its block.
void release_alias(void* context) {
  std::unique_ptr<Block> unused;
  const Locked<Accounts> accounts;
  unused = let_go(static_cast<Block*>(context));
}

[[gnu::flatten]] void free_block(void* context) {
  auto* block = static_cast<Block*>(context);
  note_free(*block, is_resizing);
  if (const auto pool = block->pooled ? block->pooled->pool.lock() : nullptr) {
    pool->take_back(*block);
  }
  block->freed_at = block->holders > 1 ? current_site() : 0;
  block->is_freed = true;
  std::unique_ptr<Block> unused;
  auto calls = calls_for_history();
  const Locked<Accounts> accounts;
  if (block->chunk != nullptr) {
    accounts->calls = std::move(calls);
    deallocate_block(*accounts, *block);
  }
  unused = let_go(block);
}

// Of the allocation that `known` is, or else of the one that holds `address`. Null if none does.
Block* add_holder(Block* known, const void* address) {
  const Locked<Accounts> accounts;
  Block* block = known != nullptr ? known : accounts->block_at(address);
  if (block != nullptr) {
    ++block->holders;
  }
  return block;
}

c10::Storage alias_storage(Block* held) {
  return {
      c10::Storage::use_byte_size_t(), held->bytes,
      c10::DataPtr(held->address, held, release_alias, {c10::kCUDA, held->device})};
}

[[gnu::flatten]] c10::DataPtr device_pointer(
    c10::Storage backing, c10::DeviceIndex device, Origin origin) {
  const size_t bytes = backing.nbytes();
  auto block = new_block(std::move(backing), bytes, device, origin);
  block->awaits_dtype = is_shapes_only && block->backing.allocator() == lazy_allocator();
  block->is_derived = lineage.device == c10::Device(c10::kCUDA, device);
  if (bytes > 0) {
    allocate_block(*block);
  }
  void* address = block->address;
  return {address, block.release(), free_block, {c10::kCUDA, device}};
}

Block* block_of(const c10::DataPtr& pointer) {
  const c10::DeleterFnPtr deleter = pointer.get_deleter();
  const bool is_ours = deleter == free_block || deleter == release_alias;
  return is_ours ? static_cast<Block*>(pointer.get_context()) : nullptr;
}

// For pointers that reach us without their context, as through DLPack or from_blob.
[[gnu::noinline]] void* host_address(const Door& /*door*/, const void* address, size_t bytes) {
  if (!is_device_address(address) || bytes == 0) {
    return const_cast<void*>(address);
  }
  c10::Storage backing;
  ptrdiff_t offset = 0;
  {
    const Locked<Accounts> accounts;
    const Block* block = accounts->block_at(address);
    offset = block ? static_cast<const char*>(address) - static_cast<char*>(block->address) : 0;
    TORCH_CHECK(
        block != nullptr && offset + bytes <= block->bytes,
        "CUDA error: an illegal memory access was encountered");
    backing = block->backing;
  }
  return static_cast<char*>(backing.mutable_data()) + offset;  // which ends any copy-on-write
}

c10::Storage new_backing(size_t bytes, c10::DeviceIndex device) {
  check_could_fit(bytes, device);
  const bool is_lazy = is_shapes_only && bytes > largest_computed;
  return c10::Storage(
      c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes),
      is_lazy ? lazy_allocator() : c10::GetCPUAllocator(),
      /*resizable=*/true);
}

struct SimulatedAllocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device = resolve(c10::kCUDA);
    return device_pointer(new_backing(bytes, device.index()), device.index(), new_origin(device));
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    Door door("copy_data", resolve(c10::kCUDA));
    // We are told addresses alone, so the footprints get storages that merely point there.
    const auto at = [bytes](const void* address, Use use) {
      c10::DataPtr pointer(const_cast<void*>(address), resolve(c10::kCUDA));
      return Footprint::of(
          {c10::Storage::use_byte_size_t(), bytes, std::move(pointer)}, bytes, use);
    };
    door.declare(at(from, Use::kRead));
    door.declare(at(to, Use::kWrite));
    std::memcpy(host_address(door, to, bytes), host_address(door, from, bytes), bytes);
    door.close();
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {
    assume_all_is_over();  // cudaFree may wait
    empty_caches();
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    if (Block* block = block_of(pointer)) {
      record_stream(*block, stream);
    }
  }

  DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    device = resolve({c10::kCUDA, device}).index();
    const Locked<Accounts> accounts;
    DeviceStats stats = accounts->of(device).cache.stats;
    stats.max_split_size = static_cast<int64_t>(accounts->options.largest_split);
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override {
    device = resolve({c10::kCUDA, device}).index();
    Locked<Accounts>()->of(device).cache.reset_totals();
  }
  void resetPeakStats(c10::DeviceIndex device) override {
    device = resolve({c10::kCUDA, device}).index();
    Locked<Accounts>()->of(device).cache.reset_peaks();
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    return {free_memory(resolve({c10::kCUDA, device}).index()), gpu().memory};
  }
};

}  // namespace

bool install_memory() {
  c10::SetAllocator(c10::kCUDA, device_allocator(), /*priority=*/255);
  return Locked<Accounts>()->addresses.reserve();
}

c10::Allocator* device_allocator() {
  return &immortal<SimulatedAllocator>();
}

std::unique_ptr<Block> new_block(
    c10::Storage backing, size_t bytes, c10::DeviceIndex device, Origin origin) {
  auto block = std::make_unique_for_overwrite<Block>();  // the room for its history needs no zeros
  block->backing = std::move(backing);
  block->bytes = bytes;
  block->device = device;
  block->origin = origin;
  block->owner = current_timeline(device);
  if (block->owner != Timelines::of_default(device)) {
    block->stream = current_stream(device).id();
  }
  block->ghosts_before = ghosts_made.load(std::memory_order_relaxed);
  block->pooled = pool_in_use(device);
  return block;
}

void count_result(const c10::Storage& storage) {
  Block* block = storage.data_ptr().cast_context<Block>(free_block);
  if (block == nullptr || block->chunk == nullptr || block->is_counted || Uncounted::is_on()) {
    return;
  }
  allocate_block(*block);
  storage.mutable_data_ptr().release_context();
  storage.set_data_ptr_noswap({block->address, block, free_block, storage.device()});
}

c10::Storage adopt(c10::Storage backing, c10::DeviceIndex device) {
  const size_t bytes = backing.nbytes();
  return {
      c10::Storage::use_byte_size_t(), bytes,
      device_pointer(std::move(backing), device, new_origin(c10::Device(c10::kCUDA, device))),
      device_allocator(),
      /*resizable=*/true};
}

c10::Storage backing_of(const Door& door, const c10::Storage& storage) {
  if (const Block* block = block_of(storage.data_ptr())) {
    if (block->backing.allocator() == nullptr) {  // sharing it took away the means to grow
      block->backing.unsafeGetStorageImpl()->set_allocator(c10::GetCPUAllocator());
    }
    return block->backing;
  }
  c10::Storage part(
      c10::Storage::use_byte_size_t(), storage.nbytes(),
      c10::DataPtr(host_address(door, storage.data(), storage.nbytes()), c10::kCPU));
  if (const auto whole = is_shapes_only ? hold_block(storage) : nullptr) {
    set_made_up(part, find_made_up(whole->backing));
  }
  return part;
}

void hollow_if_large(const c10::Storage& storage, c10::ScalarType dtype) {
  const auto block = hold_block(storage);
  if (block != nullptr && std::exchange(block->awaits_dtype, false) &&
      block->bytes > largest_real(dtype) && !is_hollow(block->backing)) {
    set_made_up(block->backing, MadeUp{.is_hollow = true});
  }
}

void follow_backing(const c10::Storage& storage) {
  const Block* block = storage.data_ptr().cast_context<Block>(free_block);
  if (block != nullptr && block->backing.nbytes() != block->bytes) {
    const size_t bytes = block->backing.nbytes();
    try {
      storage.set_data_ptr_noswap(device_pointer(block->backing, block->device, block->origin));
    } catch (const std::exception&) {
      block->backing.set_nbytes(block->bytes);  // or every later write would ask again
      throw;
    }
    storage.set_nbytes(bytes);
  }
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceIndex device = resolve(storage.device()).index();
  Door door("resize_storage", {c10::kCUDA, device});
  c10::Storage backing = new_backing(bytes, device);
  const size_t kept = std::min(bytes, storage.nbytes());
  if (kept > 0) {
    door.declare(Footprint::of(storage, kept, Use::kRead));
    const c10::Storage earlier = backing_of(door, storage);
    set_made_up(backing, find_made_up(earlier));
    if (!is_hollow(earlier)) {
      std::memcpy(backing.mutable_data(), earlier.data(), kept);
    } else if (backing.allocator() != lazy_allocator()) {
      std::memset(backing.mutable_data(), 0, bytes);
    }
  }
  const Origin* origin = device_origin(storage.data_ptr());
  c10::DataPtr pointer = device_pointer(std::move(backing), device, origin ? *origin : Origin{});
  if (const Block* earlier = block_of(storage)) {
    block_of(pointer)->tenant.category = earlier->tenant.category;
  }
  is_resizing = true;
  storage.set_data_ptr_noswap(std::move(pointer));
  is_resizing = false;
  storage.set_nbytes(bytes);
  door.declare(Footprint::of(storage, kept, Use::kWrite));
  door.close();
}

Block* block_of(const c10::Storage& storage) {
  return block_of(storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks());
}

std::shared_ptr<Block> hold_block(const c10::Storage& storage) {
  Block* block = add_holder(block_of(storage), storage.data());
  return block != nullptr ? std::shared_ptr<Block>(block, release_alias) : nullptr;
}

c10::Storage alias_of(const c10::Storage& storage) {
  Block* block = block_of(storage);
  return block != nullptr ? alias_storage(add_holder(block, nullptr)) : storage;
}

Origin* device_origin(const c10::DataPtr& pointer) {
  Block* block = block_of(pointer);
  return block != nullptr ? &block->origin : nullptr;
}

bool is_device_address(const void* address) {
  return immortal<Accounts>().addresses.contains(address);  // unlocked: signal handlers ask
}

std::optional<Allocation> allocation_at(const void* address) {
  const Locked<Accounts> accounts;
  if (const Block* block = accounts->block_at(address)) {
    return Allocation{block->device, block->bytes, block->origin};
  }
  return std::nullopt;
}

std::optional<c10::Storage> storage_at(const void* address) {
  Block* block = add_holder(nullptr, address);
  return block != nullptr ? std::optional(alias_storage(block)) : std::nullopt;
}

PlacementCounts placement_counts() {
  return Locked<Accounts>()->placements;
}

}  // namespace devcheck::sim
