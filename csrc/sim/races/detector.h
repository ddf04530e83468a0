// Which accesses a GPU would not have ordered. Knows only ranges and clocks, and is not
// thread-safe. One false race is worse than a missed one, so what is forgotten or uncertain is
// silent.
#pragma once

#include <c10/util/SmallVector.h>

#include <optional>
#include <vector>

#include <memory>
#include "sim/core/clock.h"
#include "sim/core/region.h"
#include "sim/core/site.h"

namespace devcheck::sim {

enum class Use : uint8_t { kRead, kWrite, kAtomic };

// For the report. The detector only carries it.
struct Label {
  const char* op = "";
  Site site = 0;
  Site captured_site = 0;  // in a replayed graph
};

struct Access {
  Region region;
  Use use;
  bool is_exact = true;  // or else it touches some of the region, as an indexed op does
  Moment moment{};
  Label label{};
  std::shared_ptr<const Pieces> pieces{};  // what an inexact one touches, if that is known
};
using Accesses = std::vector<Access>;

// A block's accesses that a later one may still race with, oldest first.
using History = c10::SmallVector<Access, 2>;

// A block that was freed while other timelines than its owner were still to use it.
struct FreedInUse {
  Accesses pending;
  int pool;             // only an allocation from the same one can get its memory
  uint64_t number = 0;  // they are counted from 0
  // For the report.
  Site born_site, root_site, freed_site;
  size_t bytes;
};

class Detector {
 public:
  static constexpr size_t kMostAccesses = 32;    // of each block
  static constexpr size_t kMostFreedInUse = 64;  // of each timeline

  Moment launch(Timeline timeline) { return line(timeline).clock.tick(timeline); }
  const Clock& clock(Timeline timeline) { return line(timeline).clock; }
  Clock all_launched(std::span<const Timeline> timelines);
  void wait(Timeline timeline, const Clock& clock) { line(timeline).clock.join(clock); }

  // One clock serves all the host's threads, and every later launch follows what it covers.
  void host_learns(const Clock& clock) { host_.join(clock); }
  bool is_over(Moment moment) const { return host_.covers(moment); }

  // Each returns the earlier accesses that this one races with, latest first.
  Accesses access(History& history, const Access& access);
  // It is over before anything later is launched, so it is not recorded.
  Accesses host_access(const History& history, const Access& access) const;

  // The allocator waits for the work so far of `recorded_streams` before any reuse.
  void free(FreedInUse freed, Timeline owner, std::span<const Timeline> recorded_streams);
  uint64_t frees_in_use() const { return frees_in_use_; }
  // The first write to a block that `owner` allocated when `frees_in_use()` was `born`. Returns the
  // freed block whose memory it may be overwriting too early, and forgets that one.
  std::optional<FreedInUse> reuse(Timeline owner, int pool, uint64_t born, Timeline writer);

 private:
  struct Line {
    Clock clock;
    std::vector<FreedInUse> freed_blocks;
  };

  Line& line(Timeline timeline) {
    if (timeline >= lines_.size()) {
      lines_.resize(timeline + 1);
    }
    return lines_[timeline];
  }
  bool precedes(Moment moment, Timeline timeline) {
    return moment.timeline == timeline || is_over(moment) || clock(timeline).covers(moment);
  }

  std::vector<Line> lines_;
  Clock host_;
  uint64_t frees_in_use_ = 0;
};

}  // namespace devcheck::sim
