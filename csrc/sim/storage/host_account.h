// --memory-report: what the program's CPU tensors would take of the host's memory. Backings and the
// simulator's own buffers are left out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "sim/core/site.h"

namespace devcheck::sim {

struct HostPeak {
  size_t pageable = 0, pinned = 0;  // at the peak of their sum
  Site site = 0;
};

void count_pageable(const void* data, size_t bytes);
void release_pageable(const void* data);
// For memory that turns out to be the simulator's. It has then added to no peak.
void forget_pageable(const void* data);
// All that the allocator of pinned memory holds, its cache included.
void set_pinned_bytes(size_t bytes);
HostPeak host_peak();

// --time-report: how many CPU tensors each line has built, other than for a DataLoader.
inline bool counts_built_tensors = false;
inline constinit thread_local bool is_loading_data = false;
void count_built_tensor(Site site);
uint64_t tensors_built_at(Site site);

}  // namespace devcheck::sim
