// Streams, and the calls that order them. Work runs at once, so an order is only a fact about
// clocks, which the race checks and the collectives go by.
#pragma once

#include <memory>

#include "sim/origins/sites.h"
#include "sim/races/timelines.h"
#include "sim/timing/instant.h"

namespace devcheck::sim {

class Capture;

// PyTorch has 32 for each device and priority, and hands them out in turn.
c10::Stream pool_stream(c10::DeviceIndex device, int priority);
// One that no other caller gets.
c10::Stream private_stream(c10::DeviceIndex device, StreamRole role);
// A handle for a stream that another library creates.
c10::StreamId foreign_stream();

// What an event holds: a stream's work up to some point.
struct Mark {
  c10::Stream stream;
  Site site = 0;
  Moment moment{};
  Clock clock{};
  // In a capture, the clock is over the graph's branches, and `step` says where it was recorded.
  bool is_captured = false;
  std::weak_ptr<Capture> capture{};
  size_t step = 0;
  Instant time{};  // under --time-report
};

Mark mark(c10::Stream stream);
// These raise what a capture forbids; `call` is for that error.
void stream_waits(c10::Stream stream, const Mark& mark, const char* call);
void host_waits_for(const Mark& mark, const char* call);
void host_waits_for(c10::Stream stream, const char* call);
void host_waits_for_device(c10::DeviceIndex device, const char* call);
// True unless a collective is still running. The host then knows that the work is over.
bool poll(const Mark& mark, const char* call);
bool poll(c10::Stream stream, const char* call);
bool is_known_over(const Mark& mark);

// For calls that may wait on a GPU, or that we cannot follow: no earlier work races with later.
void assume_all_is_over();

}  // namespace devcheck::sim
