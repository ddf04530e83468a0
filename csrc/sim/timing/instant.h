// A predicted time, in seconds. One that follows a collective is known only once the other ranks
// have come, which the host does not wait for. Not thread-safe.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

namespace devcheck::sim {

class Instant {
 public:
  Instant() = default;

  // One that settle() will give.
  static Instant unknown();
  void settle(double seconds) const;

  // Empty while it is not known.
  std::optional<double> value() const;

  Instant operator+(double seconds) const {
    Instant sum = *this;
    sum.offset_ += seconds;
    return sum;
  }
  friend Instant later(const Instant& first, const Instant& second);

 private:
  struct Unknown;
  explicit Instant(std::shared_ptr<Unknown> unknown) : unknown_(std::move(unknown)) {}
  bool is_known() const;
  double known() const;

  std::shared_ptr<Unknown> unknown_;
  double offset_ = 0;
};

struct Instant::Unknown {
  std::optional<double> value;
  // Unless it is a collective's end, it is the later of these.
  std::optional<std::pair<Instant, Instant>> terms;
};

}  // namespace devcheck::sim
