#pragma once

#include <cstdint>

namespace devcheck::sim {

// Names a file and line for the life of the process. 0 is "unknown".
using Site = uint32_t;

}  // namespace devcheck::sim
