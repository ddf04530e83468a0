// What only Linux with glibc can do. elf.cpp has the rest.
#include <malloc.h>
#include <pthread.h>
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

const void* end_of_stack() {
  static thread_local const void* const end = [] {
    void* lowest = nullptr;
    size_t bytes = 0;
    if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &bytes);
      pthread_attr_destroy(&attributes);
    }
    return static_cast<const char*>(lowest) + bytes;
  }();
  return end;
}

void note_exit_status(int) {}

void call_at_exit(void (*action)(int status)) {
  on_exit(
      [](int status, void* function) { reinterpret_cast<void (*)(int)>(function)(status & 0xff); },
      reinterpret_cast<void*>(action));
}

}  // namespace devcheck::sim::platform
