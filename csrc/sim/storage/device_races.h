// Races over device memory: stream-race and reused-memory.
#pragma once

#include "sim/storage/block.h"

namespace devcheck::sim {

// Gives `access` its tick, if that is still 0.
void check_access(Block& block, Access& access);

void record_stream(Block& block, c10::Stream stream);
// Remembers a freed block that another stream still uses. NCCL's uses count only if `is_resized`,
// since NCCL keeps its tensors alive.
void note_free(Block& block, bool is_resized);

inline std::atomic<uint64_t> frees_in_use{0};  // the detector's count, for readers without its lock

}  // namespace devcheck::sim
