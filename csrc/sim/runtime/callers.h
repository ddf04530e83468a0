#pragma once

#include <string>
#include <string_view>

namespace devcheck::sim {

bool is_torch_library(std::string_view name);

// The other library whose call of CUDA we are answering.
struct Caller {
  std::string library;  // empty if there is none
  bool can_catch;       // a C++ exception
};
Caller find_caller();

// While `is_probing`, host code is run only until it has work for the GPU, and then gets this.
struct ReachedLaunch {};
inline constinit thread_local bool is_probing = false;

// Reports that `work` by the calling library is not simulated. That raises if the caller can take
// a C++ exception, and otherwise, as under ctypes, ends the process.
[[noreturn]] void refuse_callers(const std::string& work);

}  // namespace devcheck::sim
