#include "sim/device/runtime.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "sim/device/event.h"
#include "sim/device/memory.h"
#include "sim/device/syncs.h"
#include "sim/graphs/capture.h"
#include "sim/support/fork_safe.h"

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

struct Guard final : c10::impl::DeviceGuardImplInterface {
  static Event& as_event(void* event) { return *static_cast<Event*>(event); }

  static c10::Stream stream(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, device, id);
  }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return {c10::kCUDA, current}; }
  void setDevice(c10::Device device) const override { set_device(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { current = device.index(); }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    if (device != previous) {
      setDevice(device);
    }
    return previous;
  }

  c10::Stream getStream(c10::Device device) const override {
    device = resolve(device);
    return stream(device, current_streams[device.index()]);
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return stream(resolve(device), 0);
  }

  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return pool_stream(resolve(device).index(), priority);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool high_priority) const override {
    return getNewStream(device, high_priority ? -3 : 0);
  }

  c10::Stream exchangeStream(c10::Stream next) const override {
    const c10::Stream previous = getStream(next.device());
    current_streams[previous.device_index()] = next.id();
    current_timelines[previous.device_index()] = next.id() == 0 ? 0 : Locked<Timelines>()->of(next);
    return previous;
  }

  void* getStreamNativeHandle(const c10::Stream stream) const override {
    return reinterpret_cast<void*>(stream.id());
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex device, c10::EventFlag)
      const override {
    TORCH_CHECK(
        device == -1 || device == stream.device_index(), "Event device index ", device,
        " does not match recording stream's device index ", stream.device_index(), ".");
    if (*event == nullptr) {
      *event = new Event;
    }
    as_event(*event).record(stream);
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }

  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return as_event(start).milliseconds_until(as_event(end));
  }

  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) {
      as_event(event).hold_back(stream);
    }
  }

  bool queryEvent(void* event) const override {
    return event == nullptr || as_event(event).query();
  }
  bool queryStream(const c10::Stream& stream) const override {
    return poll(stream, "Stream.query");
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    report_wait("Stream.synchronize");
    host_waits_for(stream, "Stream.synchronize");
  }

  void synchronizeEvent(void* event) const override {
    count_wait("Event.synchronize");
    if (event != nullptr) {
      as_event(event).synchronize();
    }
  }

  // Not an override before torch 2.12.
  bool isStreamCapturing(const c10::Stream& stream) const { return capture_of(stream) != nullptr; }

  void recordDataPtrOnStream(
      const c10::DataPtr& pointer, const c10::Stream& stream) const override {
    static_cast<c10::DeviceAllocator*>(device_allocator())->recordStream(pointer, stream);
  }

  void synchronizeDevice(c10::DeviceIndex device) const override { synchronize(device); }
};

}  // namespace

void install_runtime() {
  c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)] = new Guard;
  pthread_atfork(nullptr, nullptr, [] { forked_after_start = fixed_count >= 0; });
}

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

c10::Stream current_stream(c10::DeviceIndex device) {
  return Guard::stream({c10::kCUDA, device}, current_streams[device]);
}

Timeline current_timeline(c10::DeviceIndex device) {
  const Timeline timeline = current_timelines[device];
  return timeline != 0 ? timeline : Timelines::of_default(device);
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
