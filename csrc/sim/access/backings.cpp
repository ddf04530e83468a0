#include "sim/access/backings.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "sim/core/fork_safe.h"
#include "sim/storage/accounts.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {
namespace {

// For pointers that reach us without their context, as through DLPack or from_blob.
[[gnu::noinline]] void* host_address(
    const AccessScope& /*scope*/, const void* address, size_t bytes) {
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

}  // namespace

c10::Storage backing_of(const AccessScope& scope, const c10::Storage& storage) {
  if (const Block* block = block_of(storage.data_ptr())) {
    if (block->backing.allocator() == nullptr) {  // sharing it took away the means to grow
      block->backing.unsafeGetStorageImpl()->set_allocator(c10::GetCPUAllocator());
    }
    return block->backing;
  }
  c10::Storage part(
      c10::Storage::use_byte_size_t(), storage.nbytes(),
      c10::DataPtr(host_address(scope, storage.data(), storage.nbytes()), c10::kCPU));
  if (const auto whole = is_shapes_only ? hold_block(storage) : nullptr) {
    set_made_up(part, find_made_up(whole->backing));
  }
  return part;
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceIndex device = resolve(storage.device()).index();
  AccessScope scope("resize_storage", {c10::kCUDA, device});
  c10::Storage backing = new_backing(bytes, device);
  const size_t kept = std::min(bytes, storage.nbytes());
  if (kept > 0) {
    scope.declare(Footprint::of(storage, kept, Use::kRead));
    const c10::Storage earlier = backing_of(scope, storage);
    set_made_up(backing, find_made_up(earlier));
    if (!is_unbacked(earlier)) {
      std::memcpy(backing.mutable_data(), earlier.data(), kept);
    } else if (backing.allocator() != lazy_allocator()) {
      std::memset(backing.mutable_data(), 0, bytes);
    }
  }
  const Origin* origin = device_origin(storage.data_ptr());
  replace_block(
      storage, device_pointer(std::move(backing), device, origin ? *origin : Origin{}), bytes);
  scope.declare(Footprint::of(storage, kept, Use::kWrite));
  scope.close();
}

void copy_on_device(void* to, const void* from, size_t bytes) {
  AccessScope scope("copy_data", resolve(c10::kCUDA));
  // We are told addresses alone, so the footprints get storages that merely point there.
  const auto at = [bytes](const void* address, Use use) {
    c10::DataPtr pointer(const_cast<void*>(address), resolve(c10::kCUDA));
    return Footprint::of({c10::Storage::use_byte_size_t(), bytes, std::move(pointer)}, bytes, use);
  };
  scope.declare(at(from, Use::kRead));
  scope.declare(at(to, Use::kWrite));
  std::memcpy(host_address(scope, to, bytes), host_address(scope, from, bytes), bytes);
  scope.close();
}

}  // namespace devcheck::sim
