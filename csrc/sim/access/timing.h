// --time-report: putting the program's work and waits on the predicted clocks.
#pragma once

#include <c10/core/Stream.h>

#include "sim/timing/schedule.h"

namespace devcheck::sim {

inline bool is_timing = false;
// While it is set, this thread's ops only compute values, and something else tells their time.
inline constinit thread_local bool is_timing_muted = false;

// The running line and module. In a backward pass, those of the forward op.
Blame current_blame();
// Of autograd's running node. python/backward.cpp has it, since its header is large.
std::optional<uint64_t> current_node_number();

Interval time_launch(Cost cost, c10::Stream stream, Blame blame);
void time_host(double seconds);
Instant time_mark(c10::Stream stream);
void time_stream_wait(c10::Stream stream, const Instant& until);
void time_host_wait(const Instant& until, c10::Stream stream);
void time_device_wait(c10::DeviceIndex device);
// Of two that the host has waited for.
double seconds_between(const Instant& start, const Instant& end);

}  // namespace devcheck::sim
