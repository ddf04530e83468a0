// What posix.cpp needs of linux.cpp or of portable.cpp.
#pragma once

#include <cstddef>

namespace devcheck::sim::platform {

void avoid_huge_pages(void* start, size_t bytes);
// They then read as zeros. False if the system refuses.
bool drop_pages(void* start, size_t bytes);
void call_at_exit(void (*action)(int status));

}  // namespace devcheck::sim::platform
