// Races over pinned memory. While a stream may still be using some, its pages are protected, so the
// host is seen however it gets there: an op, NumPy, a pointer or a system call.
#pragma once

#include <ucontext.h>

#include "sim/races/timelines.h"

namespace devcheck::sim {

// Leaves the pinned block that holds `address` unprotected while it lives. Does nothing for other
// memory.
class Unguarded {
 public:
  explicit Unguarded(const void* address);
  Unguarded(Unguarded&& other) noexcept : start_(std::exchange(other.start_, 0)) {}
  ~Unguarded();

  explicit operator bool() const { return start_ != 0; }
  // The regions of these accesses are addresses.
  void stream_access(const Access& access) const;
  void host_access(const Access& access) const;

 private:
  uintptr_t start_ = 0;  // of the block
};

// Takes no lock, so that any code may ask.
bool is_guarded(const void* address);

// Call, with the lock held, when the host has learnt something.
void unguard_finished(Timelines& timelines);
// Call before the block is freed or unregistered.
void forget_pinned(const void* start);

// For the handler of SIGSEGV. True if the instruction may be tried again.
bool resolve_guard_fault(const void* address, ucontext_t& context);

}  // namespace devcheck::sim
