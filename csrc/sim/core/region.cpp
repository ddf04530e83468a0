#include "sim/core/region.h"

#include <c10/util/SmallVector.h>

#include <algorithm>

namespace devcheck::sim {

Region::Region(
    int64_t first, int64_t element_bytes, std::span<const int64_t> sizes,
    std::span<const int64_t> strides)
    : first_(first), end_(first + element_bytes) {
  c10::SmallVector<Repeat, 6> given;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] > 0) {
      given.push_back({sizes[dim], strides[dim] * element_bytes});
    }
  }
  std::ranges::sort(given, {}, &Repeat::stride);
  for (const Repeat& repeat : given) {
    Repeat& outer = repeats_[0];
    if (depth_ > 0 && repeat.stride == outer.count * outer.stride) {
      outer.count *= repeat.count;
    } else if (depth_ > 0 || repeat.stride > end_ - first_) {  // or else the run just grows
      repeats_ = {repeat, outer};
      ++depth_;
    }
    end_ += (repeat.count - 1) * repeat.stride;
  }
  if (depth_ > repeats_.size()) {
    *this = {first_, end_};
    is_hull_ = true;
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
  const Part theirs{other.first_, other.end_, {other.repeats_.data(), other.depth_}};
  return Part{first_, end_, {repeats_.data(), depth_}}.overlaps(theirs, budget);
}

bool Pieces::overlaps(const Pieces& other) const {
  if (shifts.size() < other.shifts.size()) {
    return other.overlaps(*this);
  }
  std::vector<int64_t> sorted = other.shifts;
  std::ranges::sort(sorted);
  int budget = 1'000'000;
  return std::ranges::any_of(shifts, [&](int64_t shift) {
    const Region mine = piece.shifted(shift);
    auto theirs = std::ranges::upper_bound(sorted, mine.first() - other.piece.end());
    for (; theirs != sorted.end() && other.piece.first() + *theirs < mine.end() && --budget > 0;
         ++theirs) {
      if (mine.overlaps(other.piece.shifted(*theirs))) {
        return true;
      }
    }
    return false;
  });
}

}  // namespace devcheck::sim
