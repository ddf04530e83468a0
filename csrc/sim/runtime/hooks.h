#pragma once

namespace devcheck::sim {

// Makes ATen's questions about CUDA (is it there, how many devices, which allocator) come to us.
void install_hooks();

}  // namespace devcheck::sim
