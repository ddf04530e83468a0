#include "sim/timing/instant.h"

#include <vector>

namespace devcheck::sim {

Instant Instant::unknown() {
  return Instant(std::make_shared<Unknown>());
}

void Instant::settle(double seconds) const {
  unknown_->value = seconds;
}

bool Instant::is_known() const {
  return unknown_ == nullptr || unknown_->value;
}

double Instant::known() const {
  return offset_ + (unknown_ != nullptr ? *unknown_->value : 0);
}

// Without recursion, since a chain may be as long as a step.
std::optional<double> Instant::value() const {
  std::vector<Unknown*> path;
  if (!is_known()) {
    path.push_back(unknown_.get());
  }
  while (!path.empty()) {
    Unknown& last = *path.back();
    if (!last.terms) {
      return std::nullopt;
    }
    const auto& [first, second] = *last.terms;
    if (!first.is_known() || !second.is_known()) {
      path.push_back((first.is_known() ? second : first).unknown_.get());
    } else {
      last.value = std::max(first.known(), second.known());
      last.terms.reset();
      path.pop_back();
    }
  }
  return known();
}

Instant later(const Instant& first, const Instant& second) {
  if (first.is_known() && second.is_known()) {
    return Instant() + std::max(first.known(), second.known());
  }
  if (first.unknown_ == second.unknown_) {
    return first.offset_ < second.offset_ ? second : first;
  }
  auto both = std::make_shared<Instant::Unknown>();
  both->terms.emplace(first, second);
  return Instant(std::move(both));
}

}  // namespace devcheck::sim
