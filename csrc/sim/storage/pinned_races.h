// Races over pinned memory that a stream may still be using. The host's ops, and the Python methods
// that go round the dispatcher, say what they touch. Any other write shows in a checksum.
#pragma once

#include "sim/races/timelines.h"
#include "sim/storage/footprint.h"

namespace devcheck::sim {

// Takes no lock.
bool is_any_pinned_in_flight();
bool is_in_flight(const c10::Storage& host);

// The regions of these accesses are addresses.
void check_stream_access(const c10::Storage& host, const Access& access);
void check_host_access(const c10::Storage& host, const Access& access);
// Whether check_host_access() would report it.
bool would_race(const c10::Storage& host, const Access& access);

// Call once the work of a stream's access is done.
void take_checksum(const c10::Storage& host, const Access& access);
// Call before writing `region` on a stream's behalf, or the host would be blamed for it.
void drop_checksums(const c10::Storage& host, const Region& region);
void compare_checksums();

// Call, with the lock held, when the host has learnt something.
void retire_finished_transfers(Timelines& timelines);
// Call before the block is freed or unregistered.
void forget_pinned(const void* start);

// Called, with the lock held, when the first block takes flight and when the last has landed.
inline void (*on_pinned_in_flight)(bool is_any) = nullptr;

}  // namespace devcheck::sim
