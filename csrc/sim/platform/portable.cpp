// In place of linux.cpp and elf.cpp, with POSIX alone. It serves macOS, which has no CUDA
// libraries whose calls would need redirecting.
#include <sys/mman.h>

#include <cstdlib>

#include "sim/platform/libraries.h"
#include "sim/platform/memory.h"
#include "sim/platform/process.h"
#include "sim/platform/system_specific.h"

namespace devcheck::sim::platform {

const bool kKnowsExitStatus = false;

void avoid_huge_pages(void*, size_t) {}

// MADV_DONTNEED would keep their contents on macOS.
bool drop_pages(void* start, size_t bytes) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  return mmap(start, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED;
}

void trim_heap() {}

static int exit_status = 0;

void note_exit_status(int status) {
  exit_status = status & 0xff;
}

void call_at_exit(void (*action)(int status)) {
  static void (*const only_action)(int) = action;
  std::atexit([] { only_action(exit_status); });
}

const void* end_of_stack() {
  return nullptr;
}

std::string function_name_at(const void*) {
  return {};
}

std::vector<std::unique_ptr<LoadedLibrary>> loaded_libraries() {
  return {};
}

}  // namespace devcheck::sim::platform
