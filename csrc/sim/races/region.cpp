#include "sim/races/region.h"

#include <algorithm>

namespace devcheck::sim {

Region::Region(
    int64_t first, int64_t element_bytes, std::span<const int64_t> sizes,
    std::span<const int64_t> strides)
    : first_(first), end_(first + element_bytes) {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] > 0) {
      repeats_.push_back({sizes[dim], strides[dim] * element_bytes});
    }
  }
  std::ranges::sort(repeats_, std::greater(), &Repeat::stride);
  for (; !repeats_.empty() && repeats_.back().stride <= end_ - first_; repeats_.pop_back()) {
    end_ += (repeats_.back().count - 1) * repeats_.back().stride;  // it leaves no gap
  }
  for (const Repeat& repeat : repeats_) {
    end_ += (repeat.count - 1) * repeat.stride;
  }
}

// A region, or one of the copies that its outermost repeats make.
struct Region::Part {
  int64_t first, end;
  std::span<const Repeat> repeats;

  int64_t stride() const { return repeats.empty() ? 0 : repeats.front().stride; }

  bool overlaps(const Part& other, int& budget) const {
    if (end <= other.first || other.end <= first || --budget < 0) {
      return false;
    }
    if (stride() < other.stride()) {
      return other.overlaps(*this, budget);
    }
    if (repeats.empty()) {
      return true;
    }
    const auto [count, step] = repeats.front();
    const int64_t length = end - first - (count - 1) * step;
    const int64_t skipped = std::max<int64_t>(0, (other.first - first - length + step) / step);
    for (int64_t at = first + skipped * step; at + length <= end && at < other.end && budget > 0;
         at += step) {
      if (Part{at, at + length, repeats.subspan(1)}.overlaps(other, budget)) {
        return true;
      }
    }
    return false;
  }
};

bool Region::overlaps(const Region& other) const {
  int budget = 10'000;
  return Part{first_, end_, repeats_}.overlaps({other.first_, other.end_, other.repeats_}, budget);
}

}  // namespace devcheck::sim
