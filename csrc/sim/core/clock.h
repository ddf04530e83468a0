// Vector clocks. A timeline is a stream's work, and its ticks number that work from 1.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace devcheck::sim {

using Timeline = uint32_t;

// Default streams have the even numbers, so that the hot path needs no table.
inline Timeline default_timeline(int device) {
  return 2 * device;
}

struct Moment {
  Timeline timeline = 0;
  uint64_t tick = 0;
};

// For each timeline, the last work that is known to be over.
class Clock {
 public:
  bool covers(Moment moment) const {
    return moment.timeline < ticks_.size() && ticks_[moment.timeline] >= moment.tick;
  }

  Moment tick(Timeline timeline) {
    grow(timeline + 1);
    return {timeline, ++ticks_[timeline]};
  }

  void join(const Clock& other) {
    grow(other.ticks_.size());
    std::ranges::transform(other.ticks_, ticks_, ticks_.begin(), std::ranges::max);
  }

 private:
  void grow(size_t size) {
    if (ticks_.size() < size) {
      ticks_.resize(size);
    }
  }

  std::vector<uint64_t> ticks_;
};

}  // namespace devcheck::sim
