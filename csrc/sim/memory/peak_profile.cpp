#include "sim/memory/peak_profile.h"

#include <algorithm>
#include <utility>

namespace devcheck::sim {
namespace {

constexpr size_t kMostSamples = 600;

void add_sample(
    std::vector<PeakProfile::Sample>& samples, const PeakProfile::Sample& next, uint64_t width) {
  if (samples.empty() || samples.back().time / width != next.time / width) {
    samples.push_back(next);
  } else if (next.allocated > samples.back().allocated) {
    samples.back() = next;
  }
}

}  // namespace

uint64_t PeakProfile::count_allocation(size_t allocated, size_t reserved, Site site) {
  const Sample sample{++now, allocated, reserved};
  most_reserved = std::max(most_reserved, reserved);
  if (allocated > peak.allocated) {
    peak = sample;
    peak_site = site;
    at_peak.clear();
    modules_at_peak.clear();
  }
  add_sample(samples, sample, interval);
  if (samples.size() > kMostSamples) {
    interval *= 2;
    for (const Sample& earlier : std::exchange(samples, {})) {
      add_sample(samples, earlier, interval);
    }
  }
  return now;
}

void PeakProfile::enter(const ProfileEntry& entry) {
  const auto category = static_cast<size_t>(entry.category);
  for (auto it = samples.rbegin(); it != samples.rend() && it->time >= entry.since; ++it) {
    it->by_category[category] += entry.bytes;
  }
  if (peak.time >= entry.since) {
    peak.by_category[category] += entry.bytes;
    Share& share = at_peak[{entry.site, entry.category}];
    share.bytes += entry.bytes;
    ++share.blocks;
    modules_at_peak[entry.module][category] += entry.bytes;
  }
}

}  // namespace devcheck::sim
