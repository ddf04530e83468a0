// What the native code needs of the chosen GPU. _devcheck/support/gpus.py has the profiles.
#pragma once

#include <map>
#include <string>

#include "sim/core/fork_safe.h"

namespace devcheck::sim {

struct Gpu {
  std::string name;
  size_t memory = 0;
  size_t allowance = 0;              // of that, what PyTorch's allocator cannot have
  bool limits_tensors_only = false;  // as --memory does
  std::map<int, int> attributes;     // by cudaDeviceAttr

  int attribute(int which) const {
    const auto found = attributes.find(which);
    return found != attributes.end() ? found->second : 0;
  }
  // As in sm_80.
  int capability() const { return attribute(75) * 10 + attribute(76); }
  int multiprocessors() const { return attribute(16); }
  int threads_each() const { return attribute(39); }
  size_t shared_memory_optin() const { return static_cast<size_t>(attribute(97)); }
};

// Set once, before any device is used.
inline Gpu& gpu() {
  return immortal<Gpu>();
}

}  // namespace devcheck::sim
