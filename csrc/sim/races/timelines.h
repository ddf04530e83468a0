// The process's one detector, and which stream each of its timelines is.
#pragma once

#include <c10/core/Stream.h>

#include <atomic>
#include <unordered_map>

#include "sim/races/detector.h"

namespace devcheck::sim {

enum class StreamRole { kProgram, kCommunicator, kGraphBranch };

// Use it through Locked<Timelines>, whose lock also guards every History.
struct Timelines {
  struct Entry {
    c10::Stream stream;
    StreamRole role;
  };

  // A stream that we did not make counts as the default one. It may be a blocking stream, and its
  // library orders it by calls that we do not follow.
  Timeline of(c10::Stream stream) const;
  void add(c10::Stream stream, StreamRole role);
  Entry entry(Timeline timeline) const;
  std::vector<Timeline> on_device(c10::DeviceIndex device) const;

  Detector detector;

 private:
  std::vector<Entry> entries_;
  std::unordered_map<c10::Stream, Timeline> numbers_;
};

// The clocks run regardless, since collectives are ordered by them.
inline std::atomic<bool> is_checking_races{true};

}  // namespace devcheck::sim
