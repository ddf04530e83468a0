#include "sim/storage/device_storage.h"

#include <c10/core/CPUAllocator.h>

#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/races/timelines.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_races.h"
#include "sim/storage/host_account.h"
#include "sim/storage/made_up.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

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

}  // namespace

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

c10::Storage new_backing(size_t bytes, c10::DeviceIndex device) {
  check_could_fit(bytes, device);
  const bool is_lazy = is_shapes_only && bytes > largest_computed;
  const Bridging not_the_hosts(device);
  return c10::Storage(
      c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes),
      is_lazy ? lazy_allocator() : c10::GetCPUAllocator(),
      /*resizable=*/true);
}

void replace_block(const c10::Storage& storage, c10::DataPtr pointer, size_t bytes) {
  if (const Block* earlier = block_of(storage)) {
    ProfileEntry& entry = block_of(pointer)->profile_entry;
    entry.category = earlier->profile_entry.category;
    entry.module =
        earlier->profile_entry.module != 0 ? earlier->profile_entry.module : entry.module;
  }
  is_resizing = true;
  storage.set_data_ptr_noswap(std::move(pointer));
  is_resizing = false;
  storage.set_nbytes(bytes);
}

c10::Allocator* device_allocator() {
  return c10::GetAllocator(c10::kCUDA);
}

std::unique_ptr<Block> new_block(
    c10::Storage backing, size_t bytes, c10::DeviceIndex device, Origin origin) {
  auto block = std::make_unique_for_overwrite<Block>();  // the room for its history needs no zeros
  if (memory_settings.is_profiling && backing) {
    forget_pageable(backing.data());
  }
  block->backing = std::move(backing);
  block->bytes = bytes;
  block->device = device;
  block->origin = origin;
  block->owner = current_timeline(device);
  if (block->owner != default_timeline(device)) {
    block->stream = current_stream(device).id();
  }
  block->frees_before = frees_in_use.load(std::memory_order_relaxed);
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

void unback_if_large(const c10::Storage& storage, c10::ScalarType dtype) {
  const auto block = hold_block(storage);
  if (block != nullptr && std::exchange(block->awaits_dtype, false) &&
      block->bytes > largest_real(dtype) && !is_unbacked(block->backing)) {
    set_made_up(block->backing, MadeUp{.is_unbacked = true});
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
