#include "sim/runtime/device_guard.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "sim/access/capture.h"
#include "sim/access/event.h"
#include "sim/access/syncs.h"
#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

struct Guard final : c10::impl::DeviceGuardImplInterface {
  static Event& as_event(void* event) { return *static_cast<Event*>(event); }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return {c10::kCUDA, current_device()}; }
  void setDevice(c10::Device device) const override { set_device(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    restore_device(device.index());
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    if (device != previous) {
      setDevice(device);
    }
    return previous;
  }

  c10::Stream getStream(c10::Device device) const override {
    return current_stream(resolve(device).index());
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, resolve(device));
  }

  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return pool_stream(resolve(device).index(), priority);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool high_priority) const override {
    return getNewStream(device, high_priority ? -3 : 0);
  }

  c10::Stream exchangeStream(c10::Stream next) const override {
    const c10::Stream previous = getStream(next.device());
    const Timeline timeline = next.id() == 0 ? 0 : Locked<Timelines>()->of(next);
    set_current_stream(previous.device_index(), next.id(), timeline);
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

void install_device_guard() {
  c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)] = new Guard;
}

}  // namespace devcheck::sim
