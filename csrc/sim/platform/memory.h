// Pages of this process's address space.
#pragma once

#include <cstddef>

namespace devcheck::sim::platform {

// Each gives null if the system refuses.
void* reserve_unreadable(size_t bytes);
void* map_pages(size_t bytes);
// They read as zeros, and cost nothing until they are written.
void* map_lazy_pages(size_t bytes);
void unmap_pages(void* start, size_t bytes);

// Just above this thread's outermost frame. Null in the portable version.
const void* end_of_stack();

// Zeroes private memory, and gives its whole pages back.
void wipe(void* start, size_t bytes);
// Has malloc give back what is free, if it does not by itself.
void trim_heap();

}  // namespace devcheck::sim::platform
