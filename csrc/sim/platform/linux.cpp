// What only Linux with glibc can do. elf.cpp has the rest.
#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>

#include "sim/platform/memory.h"
#include "sim/platform/process.h"
#include "sim/platform/system_specific.h"

namespace devcheck::sim::platform {

const bool kKnowsExitStatus = true;

void avoid_huge_pages(void* start, size_t bytes) {
  madvise(start, bytes, MADV_NOHUGEPAGE);
}

bool drop_pages(void* start, size_t bytes) {
  return madvise(start, bytes, MADV_DONTNEED) == 0;
}

void trim_heap() {
  malloc_trim(0);
}

void note_exit_status(int) {}

void call_at_exit(void (*action)(int status)) {
  on_exit(
      [](int status, void* function) { reinterpret_cast<void (*)(int)>(function)(status & 0xff); },
      reinterpret_cast<void*>(action));
}

}  // namespace devcheck::sim::platform
