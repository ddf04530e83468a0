#include "sim/memory/census.h"

#include <algorithm>

namespace devcheck::sim {
namespace {

constexpr size_t kMostSamples = 600;

void add_sample(std::vector<Census::Sample>& samples, const Census::Sample& next, uint64_t width) {
  if (samples.empty() || samples.back().time / width != next.time / width) {
    samples.push_back(next);
  } else if (next.allocated > samples.back().allocated) {
    samples.back() = next;
  }
}

}  // namespace

uint64_t Census::count_allocation(size_t allocated, size_t reserved, Site site) {
  const Sample sample{++now, allocated, reserved};
  most_reserved = std::max(most_reserved, reserved);
  if (allocated > peak.allocated) {
    peak = sample;
    peak_site = site;
    at_peak.clear();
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

void Census::enter(const Tenant& tenant) {
  const auto category = static_cast<size_t>(tenant.category);
  for (auto it = samples.rbegin(); it != samples.rend() && it->time >= tenant.since; ++it) {
    it->by_category[category] += tenant.bytes;
  }
  if (peak.time >= tenant.since) {
    peak.by_category[category] += tenant.bytes;
    Share& share = at_peak[{tenant.site, tenant.category}];
    share.bytes += tenant.bytes;
    ++share.blocks;
  }
}

}  // namespace devcheck::sim
