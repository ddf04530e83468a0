// One piece of work, as observers and captures see it.
#pragma once

#include <c10/core/Stream.h>

#include <functional>

#include "sim/access/generator.h"
#include "sim/origins/sites.h"
#include "sim/storage/footprint.h"

namespace devcheck::sim {

// Where captured work takes its random numbers: so far beyond the state's offset at the replay.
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
  bool work_opens_scope = false;  // because it learns only as it runs what it touches, or when
  Draw draw{};

  // Does the work again, on the current stream, from and into the same memory.
  void rerun() const;
};

// The record that a graph is running again on this thread.
inline thread_local const OpRecord* replayed = nullptr;

}  // namespace devcheck::sim
