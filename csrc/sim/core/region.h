// A strided set of bytes.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace devcheck::sim {

class Region {
 public:
  Region(int64_t first, int64_t end) : first_(first), end_(end) {}
  // `strides` count elements. No size may be 0. With more than two levels of strides, it becomes
  // its hull: one range from the first byte to the last.
  Region(
      int64_t first, int64_t element_bytes, std::span<const int64_t> sizes,
      std::span<const int64_t> strides);

  int64_t first() const { return first_; }
  int64_t end() const { return end_; }
  bool is_hull() const { return is_hull_; }
  bool is_one_run() const { return depth_ == 0 && !is_hull_; }

  // Both err towards false: the first gives up on a long search, and the second knows only runs
  // and equal regions.
  bool overlaps(const Region& other) const;
  bool covers(const Region& other) const {
    return depth_ == 0 ? first_ <= other.first_ && other.end_ <= end_ : *this == other;
  }

  bool operator==(const Region&) const = default;

  Region shifted(int64_t bytes) const {
    Region moved = *this;
    moved.first_ += bytes;
    moved.end_ += bytes;
    return moved;
  }

 private:
  struct Repeat {
    int64_t count, stride;
    bool operator==(const Repeat&) const = default;
  };
  struct Part;

  int64_t first_, end_;
  std::array<Repeat, 2> repeats_{};  // of one unbroken run, by falling stride
  uint8_t depth_ = 0;
  bool is_hull_ = false;
};

// Copies of one region, as an indexed op touches them.
struct Pieces {
  Region piece;
  std::vector<int64_t> shifts;  // in any order

  // It errs towards false, as a region's does.
  bool overlaps(const Pieces& other) const;
};

}  // namespace devcheck::sim
