#pragma once

namespace devcheck::sim {

// Calls `on_host_access`, which must not return, when host code touches a device address. Other
// faults go to the handler that was there before. Call again to get ahead of a newer handler.
void catch_host_access(void (*on_host_access)(const void* address));
// Another library may have put its own handler in front of ours since.
void reclaim_fault_handler();

}  // namespace devcheck::sim
