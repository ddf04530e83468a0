// One piece of work, as observers and captures see it.
#pragma once

#include <c10/core/Stream.h>

#include <functional>

#include "sim/access/generator.h"
#include "sim/origins/sites.h"
#include "sim/storage/footprint.h"
#include "sim/timing/schedule.h"

namespace devcheck::sim {

// The generator that captured work draws from, and how far it had advanced since the capture began.
struct Draw {
  std::shared_ptr<RandomState> state;
  uint64_t offset = 0;
};

struct OpRecord {
  const char* op;
  c10::Stream stream;
  Site site;
  Touched touched{};
  std::function<void()> work{};   // empty for what only allocates, shares or resizes
  bool work_opens_scope = false;  // so rerun() must not
  Draw draw{};
  std::optional<std::pair<Cost, Blame>> cost{};  // under --time-report

  // Does the work again, on the current stream, from and into the same memory.
  void rerun() const;
};

// The record that a graph is running again on this thread.
inline thread_local const OpRecord* replayed = nullptr;

}  // namespace devcheck::sim
