#pragma once

namespace devcheck::sim {

// Calls `on_host_access`, which must not return, when host code touches a device address. Other
// faults go to the handler that was there before. Call again to get ahead of a newer handler.
void catch_host_access(void (*on_host_access)(const void* address));
// Puts that one back, so that its owner can change or remove it.
void stop_catching_host_access();

}  // namespace devcheck::sim
