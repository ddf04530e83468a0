#include "sim/core/devices.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "sim/core/fork_safe.h"

namespace devcheck::sim {
namespace {

struct Devices {
  int physical = 0;
  std::vector<int> fixed;
};
std::atomic<int> fixed_count{-1};
std::atomic<bool> forked_after_start{false};

thread_local c10::DeviceIndex current = 0;
thread_local std::array<c10::StreamId, kMaxDevices> current_streams{};
thread_local std::array<Timeline, kMaxDevices> current_timelines{};  // 0 for a default stream's

// As the driver reads it: up to the first bad entry, and nothing if an entry is repeated.
std::vector<int> parse_visible(int physical) {
  std::vector<int> visible;
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");
  if (setting == nullptr) {
    for (int device = 0; device < physical; ++device) {
      visible.push_back(device);
    }
    return visible;
  }
  std::istringstream entries(setting);
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
    const bool is_uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
    int device = is_uuid ? static_cast<int>(visible.size()) : -1;
    std::from_chars(entry.data(), entry.data() + entry.size(), device);
    // Our own UUIDs count from 1. Any other stands for the next device.
    if (constexpr std::string_view kOurs = "GPU-00000000-0000-0000-0000-";
        entry.starts_with(kOurs)) {
      std::from_chars(entry.data() + kOurs.size(), entry.data() + entry.size(), device, 16);
      --device;
    }
    if (device < 0 || device >= physical) {
      break;
    }
    if (std::ranges::count(visible, device) > 0) {
      return {};
    }
    visible.push_back(device);
  }
  return visible;
}

[[noreturn]] void throw_cuda_error(int code, const std::string& message) {
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, code, "CUDA error: " + message);
}

}  // namespace

void set_physical_device_count(int count) {
  Locked<Devices>()->physical = count;
}

std::vector<int> visible_devices() {
  const Locked<Devices> devices;
  return fixed_count >= 0 ? devices->fixed : parse_visible(devices->physical);
}

c10::DeviceIndex device_count() {
  const int count = fixed_count;
  return static_cast<c10::DeviceIndex>(count >= 0 ? count : visible_devices().size());
}

void start_driver() {
  [[maybe_unused]] static const bool once =
      (platform::reset_after_fork([] { forked_after_start = true; }), true);
  const Locked<Devices> devices;
  if (fixed_count < 0) {
    devices->fixed = parse_visible(devices->physical);
    fixed_count = static_cast<int>(devices->fixed.size());
  }
}

bool in_bad_fork() {
  return forked_after_start;
}

void forgive_fork() {
  forked_after_start = false;
}

c10::DeviceIndex current_device() {
  return current;
}

void set_device(c10::DeviceIndex device) {
  current = resolve({c10::kCUDA, device}).index();
}

void restore_device(c10::DeviceIndex device) noexcept {
  current = device;
}

c10::Stream current_stream(c10::DeviceIndex device) {
  return c10::Stream(c10::Stream::UNSAFE, {c10::kCUDA, device}, current_streams[device]);
}

void set_current_stream(c10::DeviceIndex device, c10::StreamId stream, Timeline timeline) {
  current_streams[device] = stream;
  current_timelines[device] = timeline;
}

Timeline current_timeline(c10::DeviceIndex device) {
  const Timeline timeline = current_timelines[device];
  return timeline != 0 ? timeline : default_timeline(device);
}

c10::Device resolve(c10::Device device) {
  if (forked_after_start) {
    throw_cuda_error(3, "initialization error\nCUDA was initialised before this process forked.");
  }
  // PyTorch keeps 8 bits, so cuda:200 arrives as a negative index.
  const c10::DeviceIndex index = device.has_index() ? device.index() : current;
  if (index < 0 || index >= device_count()) {
    throw_cuda_error(
        101, c10::str(
                 "invalid device ordinal\nThere is no cuda:", int{static_cast<uint8_t>(index)},
                 ": ", int{device_count()}, " simulated device(s) are visible."));
  }
  return {c10::kCUDA, index};
}

}  // namespace devcheck::sim
