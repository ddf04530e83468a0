#pragma once

#include <cstdint>

namespace devcheck::sim {

// Names a file and line for the life of the process. 0 is "unknown".
using Site = uint32_t;

// An nn.Module, by the number that Python has given it. 0 is none.
using ModuleNumber = uint32_t;

}  // namespace devcheck::sim
