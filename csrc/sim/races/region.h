// A strided set of bytes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace devcheck::sim {

class Region {
 public:
  Region(int64_t first, int64_t end) : first_(first), end_(end) {}
  // `strides` count elements. No size may be 0.
  Region(
      int64_t first, int64_t element_bytes, std::span<const int64_t> sizes,
      std::span<const int64_t> strides);

  int64_t first() const { return first_; }
  int64_t end() const { return end_; }

  // Both err towards false: the first gives up on a long search, and the second knows only runs
  // and equal regions.
  bool overlaps(const Region& other) const;
  bool covers(const Region& other) const {
    return repeats_.empty() ? first_ <= other.first_ && other.end_ <= end_ : *this == other;
  }

  bool operator==(const Region&) const = default;

 private:
  struct Repeat {
    int64_t count, stride;
    bool operator==(const Repeat&) const = default;
  };
  struct Part;

  int64_t first_, end_;
  std::vector<Repeat> repeats_;  // of one unbroken run, by falling stride
};

}  // namespace devcheck::sim
