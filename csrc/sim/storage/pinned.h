// Pinned memory: ordinary host memory that remembers having been asked for as pinned.
#pragma once

#include <c10/core/Allocator.h>

#include <optional>

#include "sim/origins/sites.h"

namespace devcheck::sim {

void install_pinned_memory();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);

struct PinnedBlock {
  void* start = nullptr;
  size_t bytes = 0;
  Origin origin;
  bool is_ours = false;  // or else the program has registered it
};
std::optional<PinnedBlock> pinned_block_at(const void* address);

// cudaHostRegister and cudaHostUnregister.
// pin() is false if it was pinned already, and unpin() if it was not.
bool pin(const void* address, size_t bytes);
bool unpin(const void* address);

}  // namespace devcheck::sim
