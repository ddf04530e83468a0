#include "sim/races/detector.h"

namespace devcheck::sim {
namespace {

[[gnu::noinline]] bool conflict(const Access& a, const Access& b) {
  if (a.use == b.use && a.use != Use::kWrite) {
    return false;
  }
  if (a.is_exact && b.is_exact) {
    return a.region.overlaps(b.region);
  }
  if ((a.pieces || a.is_exact) && (b.pieces || b.is_exact)) {
    const Pieces whole{(a.pieces ? b : a).region, {0}};
    return a.region.first() < b.region.end() && b.region.first() < a.region.end() &&
           (a.pieces ? *a.pieces : whole).overlaps(b.pieces ? *b.pieces : whole);
  }
  return (a.is_exact && a.region.covers(b.region)) || (b.is_exact && b.region.covers(a.region));
}

// Whether all that races with `earlier` also races with `later`, which follows it.
bool stands_for(const Access& later, const Access& earlier) {
  return (later.use == Use::kWrite || later.use == earlier.use) &&
         (later.is_exact ? later.region.covers(earlier.region)
                         : !earlier.is_exact && !earlier.pieces && later.region == earlier.region);
}

}  // namespace

Clock Detector::all_launched(std::span<const Timeline> timelines) {
  Clock all;
  for (const Timeline timeline : timelines) {
    all.join(clock(timeline));
  }
  return all;
}

Accesses Detector::access(History& history, const Access& access) {
  Accesses racing;
  for (size_t i = history.size(); i-- > 0;) {
    const Access& earlier = history[i];
    if (!precedes(earlier.moment, access.moment.timeline)) {
      if (conflict(access, earlier)) {
        racing.push_back(earlier);
      }
    } else if (stands_for(access, earlier) || is_over(earlier.moment)) {
      history.erase(history.begin() + i);
    }
  }
  if (history.size() == kMostAccesses) {
    // A loop of indexed ops must not push out the write that came before it.
    const auto indexed =
        std::ranges::find_if(history, [](const Access& it) { return !!it.pieces; });
    history.erase(indexed != history.end() ? indexed : history.begin());
  }
  history.push_back(access);
  return racing;
}

Accesses Detector::host_access(const History& history, const Access& access) const {
  Accesses racing;
  std::copy_if(
      history.rbegin(), history.rend(), std::back_inserter(racing),
      [&](const Access& earlier) { return !is_over(earlier.moment) && conflict(access, earlier); });
  return racing;
}

void Detector::free(FreedInUse freed, Timeline owner, std::span<const Timeline> recorded_streams) {
  const auto is_safe = [&](const Access& access) {
    return precedes(access.moment, owner) ||
           std::ranges::any_of(
               recorded_streams, [&](Timeline it) { return precedes(access.moment, it); });
  };
  std::erase_if(freed.pending, is_safe);
  if (!freed.pending.empty()) {
    std::vector<FreedInUse>& freed_blocks = line(owner).freed_blocks;
    if (freed_blocks.size() == kMostFreedInUse) {
      freed_blocks.erase(freed_blocks.begin());
    }
    freed.number = frees_in_use_++;
    freed_blocks.push_back(std::move(freed));
  }
}

std::optional<FreedInUse> Detector::reuse(
    Timeline owner, int pool, uint64_t born, Timeline writer) {
  line(std::max(owner, writer));  // so that no later call moves the lines
  std::vector<FreedInUse>& freed_blocks = line(owner).freed_blocks;
  for (size_t i = freed_blocks.size(); i-- > 0;) {
    FreedInUse& freed = freed_blocks[i];
    std::erase_if(freed.pending, [&](const Access& it) { return precedes(it.moment, owner); });
    if (freed.pending.empty()) {
      freed_blocks.erase(freed_blocks.begin() + static_cast<ptrdiff_t>(i));
    } else if (
        freed.pool == pool && freed.number < born &&
        std::ranges::any_of(
            freed.pending, [&](const Access& it) { return !precedes(it.moment, writer); })) {
      FreedInUse found = std::move(freed);
      freed_blocks.erase(freed_blocks.begin() + static_cast<ptrdiff_t>(i));
      std::erase_if(found.pending, [&](const Access& it) { return precedes(it.moment, writer); });
      std::ranges::reverse(found.pending);
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace devcheck::sim
