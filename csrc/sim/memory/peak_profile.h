// What one device's memory held at its peak, and over time, in bounded space. A block's category is
// often known only late, so it is entered when the block is freed. Not thread-safe.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "sim/core/site.h"

namespace devcheck::sim {

// _devcheck/findings/memory.py names them, in this order.
enum class Category : uint8_t { kParameter, kGradient, kOptimizerState, kActivation, kOther };
inline constexpr size_t kCategories = 5;

struct ProfileEntry {
  size_t bytes = 0;
  Site site = 0;
  ModuleNumber module = 0;
  Category category = Category::kOther;
  uint64_t since = 0;  // time counts allocations
};

struct PeakProfile {
  struct Sample {
    uint64_t time = 0;
    size_t allocated = 0, reserved = 0;
    std::array<size_t, kCategories> by_category{};
  };
  struct Share {
    size_t bytes = 0, blocks = 0;
  };

  // Returns the time.
  uint64_t count_allocation(size_t allocated, size_t reserved, Site site);
  // Adds a block when it is freed. For live blocks, call it on a copy of the profile.
  void enter(const ProfileEntry& entry);

  uint64_t now = 0;
  size_t most_reserved = 0;
  Sample peak;
  Site peak_site = 0;
  std::map<std::pair<Site, Category>, Share> at_peak;
  std::map<ModuleNumber, std::array<size_t, kCategories>> modules_at_peak;
  std::vector<Sample> samples;  // the fullest moment of each interval
  uint64_t interval = 1;
};

}  // namespace devcheck::sim
