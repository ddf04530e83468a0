// cuBLAS, cuDNN, cuFFT, cuSOLVER, cuSPARSE, NCCL and the rest of the runtime, doing nothing.
#pragma once

#include <atomic>
#include <string_view>

namespace devcheck::referee {

// How often a verdict may have followed from something that only a GPU knows.
inline std::atomic<int> guesses{0};

inline int succeed() {
  return 0;
}

// Null for a function that is none of theirs, or that works without a GPU.
void* find_library_function(std::string_view symbol);

}  // namespace devcheck::referee
