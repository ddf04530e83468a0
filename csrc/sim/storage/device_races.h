// Races over device memory: stream-race and reused-memory.
#pragma once

#include "sim/storage/block.h"

namespace devcheck::sim {

// Gives `access` its tick, if that is still 0.
void check_access(Block& block, Access& access);

void record_stream(Block& block, c10::Stream stream);
// NCCL keeps the tensors of its calls alive, so only a block that `is_resized` away escapes it.
void note_free(Block& block, bool is_resized);

inline std::atomic<uint64_t> frees_in_use{0};  // the detector's count, for readers without its lock

}  // namespace devcheck::sim
