#pragma once

namespace devcheck::sim {

// Makes PyTorch take CUDA memory from us. Returns whether device addresses are unreadable.
bool install_memory();

}  // namespace devcheck::sim
