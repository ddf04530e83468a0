// The stand-ins for the functions of libcudart, and for those of PyTorch that would ask the driver.
#pragma once

#include <string_view>

namespace devcheck::sim {

// Null for a function that we do not answer.
void* find_cudart_function(std::string_view symbol);
void* find_torch_function(std::string_view symbol);

}  // namespace devcheck::sim
