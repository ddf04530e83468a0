#pragma once

#include <pthread.h>

#include <mutex>

namespace devcheck::sim {

// A mutex that is held across fork(), so that a child never inherits it locked. `Owner` only tells
// one such mutex from another. None may be taken while another is held.
template <typename Owner>
std::mutex& fork_safe_mutex() {
  static std::mutex* const mutex = [] {
    const auto unlock = [] { fork_safe_mutex<Owner>().unlock(); };
    pthread_atfork([] { fork_safe_mutex<Owner>().lock(); }, unlock, unlock);
    return new std::mutex;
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
  const std::lock_guard<std::mutex> lock_{fork_safe_mutex<State>()};
};

}  // namespace devcheck::sim
