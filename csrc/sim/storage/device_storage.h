// Device memory. A device storage shows an unreadable address and keeps its bytes in its backing, a
// CPU storage that access/backings.h hands out.
#pragma once

#include <c10/core/Storage.h>

#include <map>
#include <optional>

#include "sim/origins/sites.h"
#include "sim/storage/block.h"

namespace devcheck::sim {

c10::Allocator* device_allocator();
c10::Storage new_backing(size_t bytes, c10::DeviceIndex device);
c10::DataPtr device_pointer(c10::Storage backing, c10::DeviceIndex device, Origin origin);
// For a resize.
void replace_block(const c10::Storage& storage, c10::DataPtr pointer, size_t bytes);

// For what an emulation has made while nothing was counted. The storage gets another address.
void count_result(const c10::Storage& storage);

// Makes a CPU storage the backing of a new storage on `device`.
c10::Storage adopt(c10::Storage backing, c10::DeviceIndex device);
// For --shapes-only, before a tensor's data is used.
void unback_if_large(const c10::Storage& storage, c10::ScalarType dtype);
// Call after the backing may have been resized.
void follow_backing(const c10::Storage& storage);

// Null for a storage that only points into a block, as one from DLPack does.
Block* block_of(const c10::Storage& storage);
Block* block_of(const c10::DataPtr& pointer);
// Also for a storage that points into a block. The Block then lives on, even after it is freed.
std::shared_ptr<Block> hold_block(const c10::Storage& storage);
// A storage that stays with this one's present block, and holds it.
c10::Storage alias_of(const c10::Storage& storage);

// Null unless we allocated it.
Origin* device_origin(const c10::DataPtr& pointer);

bool is_device_address(const void* address);
struct Allocation {
  c10::DeviceIndex device;
  size_t bytes;
  Origin origin;
};
std::optional<Allocation> allocation_at(const void* address);
// An alias of the whole of that allocation.
std::optional<c10::Storage> storage_at(const void* address);

// How often each line put data on each device, leaving out results that inherited their device.
using PlacementCounts = std::map<std::pair<Site, int>, int64_t>;
PlacementCounts placement_counts();

}  // namespace devcheck::sim
