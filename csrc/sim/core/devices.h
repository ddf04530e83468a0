// Which devices exist, and each thread's current device and streams.
#pragma once

#include <c10/core/Stream.h>

#include <vector>

#include "sim/core/clock.h"

namespace devcheck::sim {

inline constexpr int kMaxDevices = 64;

void set_physical_device_count(int count);

// The physical number of each visible device. Follows CUDA_VISIBLE_DEVICES until start_driver().
std::vector<int> visible_devices();
c10::DeviceIndex device_count();

// What initialising CUDA does: fixes the visible devices and makes CUDA unusable after a fork.
void start_driver();
bool in_bad_fork();
// For the audit's own children: simulated devices do survive a fork.
void forgive_fork();

c10::DeviceIndex current_device();
void set_device(c10::DeviceIndex device);
void restore_device(c10::DeviceIndex device) noexcept;
c10::Stream current_stream(c10::DeviceIndex device);
void set_current_stream(c10::DeviceIndex device, c10::StreamId stream, Timeline timeline);
Timeline current_timeline(c10::DeviceIndex device);

// While it runs a backward pass that CUDA would run on autograd's thread for the device.
inline constinit thread_local bool is_on_device_thread = false;

// Gives a device with no index the current one. Raises CUDA's error if it cannot be used.
c10::Device resolve(c10::Device device);

}  // namespace devcheck::sim
