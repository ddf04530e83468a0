// What is wrong with a block's values, for which CUDA raises nothing. flaws/ sets and follows it.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/core/Storage.h>

#include <atomic>
#include <memory>
#include <thread>

#include "sim/core/fork_safe.h"
#include "sim/core/site.h"

namespace devcheck::sim {

inline bool is_checking_values = false;

struct Flaw;

// The bytes that a storage would hold had a flaw turned out otherwise. An element depends on the
// flaw exactly if it differs from its shadow.
struct Shadow {
  Shadow(
      c10::Storage bytes, std::shared_ptr<Flaw> flaw, c10::ScalarType dtype,
      bool is_only_non_finite = false)
      : bytes(std::move(bytes)),
        flaw(std::move(flaw)),
        dtype(dtype),
        is_only_non_finite(is_only_non_finite) {
    live_bytes += counted_;
  }
  Shadow(const Shadow&) = delete;
  ~Shadow() { live_bytes -= counted_; }

  const c10::Storage bytes;
  const std::shared_ptr<Flaw> flaw;
  const c10::ScalarType dtype;
  const bool is_only_non_finite;  // a finite element has absorbed the flaw, whatever its shadow
  std::atomic<size_t> known_difference{0};  // where to look first
  static inline std::atomic<size_t> live_bytes{0};

 private:
  const size_t counted_ = bytes.nbytes();
};

// Some of a block's zeros would not be zeros in float32.
struct Underflow {
  const char* op = nullptr;
  Site site = 0;
  double guard = 0;  // the number that was meant to keep them from 0, if there was one
};

class Marks {
 public:
  struct State {
    // Until anything is written or read, the dtype that `empty` gave it.
    c10::ScalarType unwritten_as = c10::ScalarType::Undefined;
    std::shared_ptr<Shadow> shadow{};
    Underflow underflow{};

    bool is_unwritten() const { return unwritten_as != c10::ScalarType::Undefined; }
  };

  bool any() const { return any_.load(std::memory_order_relaxed); }

  State get() const {
    const std::lock_guard lock(fork_safe_mutex<Marks>());
    return state_;
  }

  [[gnu::noinline]] void set(State state) {
    const std::lock_guard lock(fork_safe_mutex<Marks>());
    if (has_several_writers_) {
      return;
    }
    any_.store(
        state.is_unwritten() || state.shadow || state.underflow.op, std::memory_order_relaxed);
    std::swap(state_, state);
  }

  // Before a write. A shadow cannot keep up with two threads, so the second ends the marks for
  // good.
  [[gnu::noinline]] void claim() {
    State ended;
    const std::lock_guard lock(fork_safe_mutex<Marks>());
    const std::thread::id self = std::this_thread::get_id(), last = std::exchange(writer_, self);
    if (last != self && last != std::thread::id()) {
      has_several_writers_ = true;
      any_ = false;
      std::swap(state_, ended);
    }
  }

  // For work that is not followed. A collective hands inf and NaN on, so it keeps their shadow.
  [[gnu::noinline]] void forget(bool is_collective = false) {
    const auto shadow = is_collective ? get().shadow : nullptr;
    set({.shadow = shadow && shadow->is_only_non_finite ? shadow : nullptr});
  }

 private:
  std::atomic<bool> any_{false};
  bool has_several_writers_ = false;
  std::thread::id writer_;
  State state_;
};

}  // namespace devcheck::sim
