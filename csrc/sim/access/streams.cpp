#include "sim/access/streams.h"

#include "sim/access/capture.h"
#include "sim/access/in_flight.h"
#include "sim/access/timing.h"
#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/storage/pinned_races.h"

namespace devcheck::sim {
namespace {

constexpr int kPriorities = 4, kStreamsOfAPool = 32;
// An id is also the stream's handle, and CUDA gives meanings to the handles 0, 1 and 2.
constexpr c10::StreamId kFirstId = 16;

c10::Stream known_stream(c10::DeviceIndex device, c10::StreamId id, StreamRole role) {
  const c10::Stream stream(c10::Stream::UNSAFE, {c10::kCUDA, device}, id);
  Locked<Timelines>()->add(stream, role);
  return stream;
}

c10::StreamId unique_id() {
  static std::atomic<c10::StreamId> last{kFirstId + kMaxDevices * kPriorities * kStreamsOfAPool};
  return ++last;
}

void learn(const Clock& clock) {
  const Locked<Timelines> timelines;
  timelines->detector.host_learns(clock);
  retire_finished_transfers(*timelines);
}

void wait_and_learn(const Clock& clock) {
  wait_for_flights(clock);
  learn(clock);
}

bool learn_if_over(const Clock& clock) {
  if (has_running_flights(clock)) {
    let_flights_advance();
    return false;
  }
  wait_and_learn(clock);  // which raises a collective's failure
  return true;
}

const Clock& clock_of(const Mark& mark, const char* call) {
  if (mark.is_captured) {
    refuse_in_capture(mark.capture.lock(), Refusal::kCapturedEvent, call, mark.site);
  }
  if (std::string_view(call).starts_with("Event.")) {  // NCCL's own threads go on as they may
    forbid_unsafe_call(mark.stream.device_index(), Refusal::kUnsafeCall, call);
  }
  return mark.clock;
}

Clock clock_of(c10::Stream stream, const char* call) {
  if (const auto capture = capture_of(stream)) {
    refuse_in_capture(capture, Refusal::kHostWait, call);
  }
  forbid_unsafe_call(stream.device_index(), Refusal::kUnsafeCall, call);
  const Locked<Timelines> timelines;
  return timelines->detector.clock(timelines->of(stream));
}

Clock clock_of(c10::DeviceIndex device) {
  const Locked<Timelines> timelines;
  return timelines->detector.all_launched(timelines->on_device(device));
}

}  // namespace

c10::Stream pool_stream(c10::DeviceIndex device, int priority) {
  static std::array<std::atomic<uint32_t>, kMaxDevices * kPriorities> turns;
  const int pool = device * kPriorities + std::clamp(-priority, 0, kPriorities - 1);
  const c10::StreamId id = kFirstId + pool * kStreamsOfAPool + turns[pool]++ % kStreamsOfAPool;
  return known_stream(device, id, StreamRole::kProgram);
}

c10::Stream private_stream(c10::DeviceIndex device, StreamRole role) {
  return known_stream(device, unique_id(), role);
}

c10::StreamId foreign_stream() {
  return unique_id();
}

Mark mark(c10::Stream stream) {
  Mark result{stream, current_site()};
  if (const auto capture = capture_of(stream)) {
    capture->record(result);
    return result;
  }
  if (is_timing) {
    result.time = time_mark(stream);
  }
  const Locked<Timelines> timelines;
  result.moment = timelines->detector.launch(timelines->of(stream));
  result.clock = timelines->detector.clock(result.moment.timeline);
  return result;
}

void stream_waits(c10::Stream stream, const Mark& mark, const char* call) {
  if (mark.is_captured) {
    if (const auto capture = mark.capture.lock()) {
      capture->wait(stream, mark, call);
    }
  } else if (const auto capture = capture_of(stream)) {
    // What CUDA does about an event that is over is not documented.
    if (!is_known_over(mark)) {
      refuse_in_capture(capture, Refusal::kUncapturedWork, call, mark.site);
    }
  } else {
    if (is_timing) {
      time_stream_wait(stream, mark.time);
    }
    const Locked<Timelines> timelines;
    timelines->detector.wait(timelines->of(stream), mark.clock);
  }
}

void host_waits_for(const Mark& mark, const char* call) {
  wait_and_learn(clock_of(mark, call));
  if (is_timing) {
    time_host_wait(mark.time, mark.stream);
  }
}

void host_waits_for(c10::Stream stream, const char* call) {
  wait_and_learn(clock_of(stream, call));
  if (is_timing) {
    time_host_wait(time_mark(stream), stream);
  }
}

void host_waits_for_device(c10::DeviceIndex device, const char* call) {
  if (const auto capture = capture_on(device)) {
    refuse_in_capture(capture, Refusal::kHostWait, call);
  }
  wait_and_learn(clock_of(device));
  if (is_timing) {
    time_device_wait(device);
  }
}

bool poll(const Mark& mark, const char* call) {
  return learn_if_over(clock_of(mark, call));
}

bool poll(c10::Stream stream, const char* call) {
  return learn_if_over(clock_of(stream, call));
}

bool is_known_over(const Mark& mark) {
  return !mark.is_captured && Locked<Timelines>()->detector.is_over(mark.moment);
}

void assume_all_is_over() {
  for (c10::DeviceIndex device = 0; device < device_count(); ++device) {
    learn(clock_of(device));
  }
}

}  // namespace devcheck::sim
