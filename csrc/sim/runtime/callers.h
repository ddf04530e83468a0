#pragma once

#include <string>
#include <string_view>

namespace devcheck::sim {

bool is_torch_library(std::string_view name);

// Reports that `work` by the calling library is not simulated. That raises if the caller can take
// a C++ exception, and otherwise, as under ctypes, ends the process.
[[noreturn]] void refuse_callers(const std::string& work);

}  // namespace devcheck::sim
