// Pinned memory: ordinary host memory that remembers having been asked for as pinned.
#pragma once

#include <c10/core/Allocator.h>

#include <span>

namespace devcheck::sim {

void install_pinned_memory();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);
// The pinned block that holds the address; empty if there is none.
std::span<char> pinned_block_at(const void* address);

// cudaHostRegister and cudaHostUnregister.
// Each is false if that was so already.
bool pin(const void* address, size_t bytes);
bool unpin(const void* address);

}  // namespace devcheck::sim
