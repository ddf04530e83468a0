// Telling others of the memory in use: the run's processes, for NVML, and PyTorch's profiler.
#pragma once

#include <c10/core/Allocator.h>

#include <atomic>

#include "sim/memory/cache.h"

namespace devcheck::sim {

// By visible device, the bytes that its allocator has reserved. See session/machine/usage.py.
inline std::atomic<int64_t*> published_bytes{nullptr};

inline void publish_reserved(c10::DeviceIndex device, size_t bytes) {
  if (int64_t* slots = published_bytes) {
    slots[device] = static_cast<int64_t>(bytes);
  }
}

// `change` is negative for a free.
inline void tell_profiler(
    const Cache& cache, c10::DeviceIndex device, uintptr_t address, int64_t change) {
  if (c10::memoryProfilingEnabled()) [[unlikely]] {
    c10::reportMemoryUsageToProfiler(
        reinterpret_cast<void*>(address), change, cache.allocated(), cache.reserved(),
        {c10::kCUDA, device});
  }
}

}  // namespace devcheck::sim
