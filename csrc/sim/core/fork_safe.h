#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "sim/platform/process.h"

namespace devcheck::sim {

// For locks that every op takes and hardly any two threads want at once: one atomic instruction.
class BriefMutex {
 public:
  void lock() {
    while (is_held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      pause();
    }
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] static void pause() {
    std::this_thread::sleep_for(std::chrono::microseconds(1));
  }

  std::atomic<bool> is_held_{false};
};

// A mutex that is held across fork(), so that a child never inherits it locked. `Owner` only tells
// one such mutex from another. None may be taken while another is held.
template <typename Owner>
BriefMutex& fork_safe_mutex() {
  static BriefMutex* const mutex = [] {
    platform::hold_across_fork(
        [] { fork_safe_mutex<Owner>().lock(); }, [] { fork_safe_mutex<Owner>().unlock(); });
    return new BriefMutex;
  }();
  return *mutex;
}

// State that daemon threads and late destructors may still use at exit, so it is never destroyed.
template <typename State>
State& immortal() {
  static State* const state = new State;
  return *state;
}

// The one instance of `State`, locked for as long as this object lives.
template <typename State>
class Locked {
 public:
  State* operator->() const { return &immortal<State>(); }
  State& operator*() const { return immortal<State>(); }

 private:
  const std::lock_guard<BriefMutex> lock_{fork_safe_mutex<State>()};
};

}  // namespace devcheck::sim
