#pragma once

namespace devcheck::sim {

// Makes PyTorch's calls about devices, streams and events come to us.
void install_device_guard();

}  // namespace devcheck::sim
