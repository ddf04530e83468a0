#include "sim/device/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/ScopeExit.h>

#include <cstring>

#include "sim/device/address_space.h"
#include "sim/device/gpu.h"
#include "sim/device/runtime.h"
#include "sim/device/streams.h"
#include "sim/races/device_checks.h"
#include "sim/support/fork_safe.h"
#include "sim/support/reports.h"

namespace devcheck::sim {
namespace {

using c10::CachingAllocator::format_size;
using c10::CachingAllocator::Stat;

struct Usage {
  Stat blocks;
  Stat allocated;
  Stat requested;
  int64_t failures = 0;
  double fraction = 1;
};

struct Memory {
  AddressSpace addresses;
  std::array<Usage, kMaxDevices> usage;
  PlacementCounts placements;
};

thread_local bool is_resizing = false;

// With the lock held. The caller destroys the result after releasing it.
std::unique_ptr<Block> let_go(Memory& memory, Block* block) {
  if (--block->holders > 0) {
    return nullptr;
  }
  if (block->bytes > 0) {
    memory.addresses.release(block->address);
  }
  return std::unique_ptr<Block>(block);
}

// The deleters of a device DataPtr, whose context is its block.
void release_alias(void* context) {
  std::unique_ptr<Block> unused;
  unused = let_go(*Locked<Memory>(), static_cast<Block*>(context));
}

void free_block(void* context) {
  auto* block = static_cast<Block*>(context);
  note_free(*block, is_resizing);
  if (const auto pool = block->pooled ? block->pooled->pool.lock() : nullptr) {
    pool->take_back(*block);
  }
  block->freed_at = block->holders > 1 ? current_site() : 0;
  block->is_freed = true;
  std::unique_ptr<Block> unused;
  const Locked<Memory> memory;
  if (block->bytes > 0) {
    Usage& usage = memory->usage[block->device];
    usage.blocks.decrease(1);
    usage.allocated.decrease(block->rounded());
    usage.requested.decrease(block->bytes);
  }
  unused = let_go(*memory, block);
}

// Of the allocation that `known` is, or else of the one that holds `address`. Null if none does.
Block* add_holder(Block* known, const void* address) {
  const Locked<Memory> memory;
  Block* block =
      known != nullptr ? known : static_cast<Block*>(memory->addresses.owner_of(address));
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

thread_local bool is_emulating = false;

struct Room {
  size_t live, allowed;

  explicit Room(const Usage& usage)
      : live(static_cast<size_t>(usage.allocated.current)),
        allowed(static_cast<size_t>(static_cast<double>(total_memory()) * usage.fraction)) {}
  size_t free() const { return allowed - std::min(live, allowed); }
};

// No lock may be held.
[[noreturn]] void throw_out_of_memory(size_t bytes, int device) {
  const Room room(Locked<Memory>()->usage[device]);
  ++Locked<Memory>()->usage[device].failures;
  TORCH_CHECK_WITH(
      OutOfMemoryError, bytes < size_t{1} << 60,
      "CUDA out of memory. Tried to allocate more than 1EB memory.");
  report_out_of_memory(device, bytes, room.allowed, room.free());
  TORCH_CHECK_WITH(
      OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ", format_size(bytes),
      ". GPU ", device, " has a total capacity of ", format_size(total_memory()), " of which ",
      format_size(room.free()), " is free. ", format_size(room.live), " is held by live tensors.");
}

// False if it does not fit.
bool account_for(Block& block) {
  const Locked<Memory> memory;
  Usage& usage = memory->usage[block.device];
  if (!is_emulating && block.rounded() > Room(usage).free()) {
    return false;
  }
  block.address = memory->addresses.acquire(block.bytes, &block);
  usage.blocks.increase(1);
  usage.allocated.increase(block.rounded());
  usage.requested.increase(block.bytes);
  // One byte is what a barrier allocates, on the current device, merely to be dispatched.
  if (block.origin.root == 0 && block.bytes > 1) {
    ++memory->placements[{block.origin.born, block.device}];
  }
  return true;
}

c10::DataPtr device_pointer(c10::Storage backing, c10::DeviceIndex device, Origin origin) {
  const size_t bytes = backing.nbytes();
  auto block = std::unique_ptr<Block>(new Block{std::move(backing), bytes, device, origin});
  block->owner = current_timeline(device);
  block->ghosts_before = ghosts_made.load(std::memory_order_relaxed);
  block->pooled = pool_in_use(device);
  if (bytes > 0) {
    if (!account_for(*block)) {
      throw_out_of_memory(bytes, device);
    }
    if (block->address == nullptr) {  // no reservation: show the real address
      block->address = const_cast<void*>(block->backing.data());
    }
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
void* host_address(const Door& /*door*/, const void* address) {
  if (!is_device_address(address)) {
    return const_cast<void*>(address);
  }
  c10::Storage backing;
  ptrdiff_t offset = 0;
  {
    const Locked<Memory> memory;
    const auto* block = static_cast<const Block*>(memory->addresses.owner_of(address));
    TORCH_CHECK(block != nullptr, "CUDA error: an illegal memory access was encountered");
    backing = block->backing;
    offset = static_cast<const char*>(address) - static_cast<const char*>(block->address);
  }
  return static_cast<char*>(backing.mutable_data()) + offset;  // which ends any copy-on-write
}

c10::Storage new_backing(size_t bytes, c10::DeviceIndex device) {
  check_could_fit(bytes, device);
  return c10::Storage(
      c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes), c10::GetCPUAllocator(),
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
    std::memcpy(host_address(door, to), host_address(door, from), bytes);
    door.close();
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { assume_all_is_over(); }  // cudaFree may wait

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    if (Block* block = block_of(pointer)) {
      record_stream(*block, stream);
    }
  }

  // Nothing is cached, so reserved, active and allocated are one figure.
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    device = resolve({c10::kCUDA, device}).index();
    const Usage usage = Locked<Memory>()->usage[device];
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation[0] = stats.active[0] = stats.segment[0] = usage.blocks;
    stats.allocated_bytes[0] = stats.active_bytes[0] = stats.reserved_bytes[0] = usage.allocated;
    stats.requested_bytes[0] = usage.requested;
    stats.num_ooms = usage.failures;
    return stats;
  }

  static void reset(c10::DeviceIndex device, void (Stat::*part)()) {
    device = resolve({c10::kCUDA, device}).index();
    const Locked<Memory> memory;
    Usage& usage = memory->usage[device];
    for (Stat* stat : {&usage.blocks, &usage.allocated, &usage.requested}) {
      (stat->*part)();
    }
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override {
    reset(device, &Stat::reset_accumulated);
  }
  void resetPeakStats(c10::DeviceIndex device) override { reset(device, &Stat::reset_peak); }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    const auto live = static_cast<size_t>(getDeviceStats(device).allocated_bytes[0].current);
    return {total_memory() - std::min(live, total_memory()), total_memory()};
  }
};

}  // namespace

bool install_memory() {
  c10::SetAllocator(c10::kCUDA, device_allocator(), /*priority=*/255);
  return Locked<Memory>()->addresses.reserve();
}

c10::Allocator* device_allocator() {
  return &immortal<SimulatedAllocator>();
}

size_t total_memory() {
  return gpu().memory;
}

void set_memory_fraction(c10::DeviceIndex device, double fraction) {
  device = resolve({c10::kCUDA, device}).index();
  Locked<Memory>()->usage[device].fraction = fraction;
}

void check_could_fit(size_t bytes, c10::DeviceIndex device) {
  if (bytes > total_memory()) {
    throw_out_of_memory(bytes, device);
  }
}

void charge_results_only(c10::DeviceIndex device, c10::function_ref<void()> emulation) {
  if (is_emulating) {
    return emulation();
  }
  const Usage before = Locked<Memory>()->usage[device];
  {
    is_emulating = true;
    const auto forget_temporaries = c10::make_scope_exit([&] {
      is_emulating = false;
      const Locked<Memory> memory;
      for (const auto stat : {&Usage::blocks, &Usage::allocated, &Usage::requested}) {
        Stat& now = memory->usage[device].*stat;
        now.peak = std::max((before.*stat).peak, now.current);
      }
    });
    emulation();
  }
  const Room room(Locked<Memory>()->usage[device]);
  if (const size_t earlier = Room(before).live; room.live > std::max(room.allowed, earlier)) {
    throw_out_of_memory(room.live - earlier, device);
  }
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
  return {
      c10::Storage::use_byte_size_t(), storage.nbytes(),
      c10::DataPtr(host_address(door, storage.data()), c10::kCPU)};
}

void follow_backing(const c10::Storage& storage) {
  const Block* block = storage.data_ptr().cast_context<Block>(free_block);
  if (block != nullptr && block->backing.nbytes() != block->bytes) {
    const size_t bytes = block->backing.nbytes();
    try {
      storage.set_data_ptr_noswap(device_pointer(block->backing, block->device, block->origin));
    } catch (const c10::OutOfMemoryError&) {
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
    std::memcpy(backing.mutable_data(), backing_of(door, storage).data(), kept);
  }
  const Origin* origin = device_origin(storage.data_ptr());
  c10::DataPtr pointer = device_pointer(std::move(backing), device, origin ? *origin : Origin{});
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
  return immortal<Memory>().addresses.contains(address);  // unlocked: signal handlers ask
}

std::optional<Allocation> allocation_at(const void* address) {
  const Locked<Memory> memory;
  if (const auto* block = static_cast<const Block*>(memory->addresses.owner_of(address))) {
    return Allocation{block->device, block->bytes, block->origin};
  }
  return std::nullopt;
}

std::optional<c10::Storage> storage_at(const void* address) {
  Block* block = add_holder(nullptr, address);
  return block != nullptr ? std::optional(alias_storage(block)) : std::nullopt;
}

PlacementCounts placement_counts() {
  return Locked<Memory>()->placements;
}

}  // namespace devcheck::sim
