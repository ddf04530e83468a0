// --time-report: a clock for the host and for each stream. Work starts when its stream, what that
// waits for, and the host's launch allow. Not thread-safe.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "sim/core/clock.h"
#include "sim/core/site.h"
#include "sim/timing/instant.h"

namespace devcheck::sim {

// What does the work. _devcheck/timing/cost.py names them, in this order.
enum class Engine : uint8_t { kCompute, kMemory, kUpload, kDownload, kNetwork, kHostWait };

struct Cost {
  uint32_t number = 0;  // in Python's table, which has its name
  Engine engine = Engine::kMemory;
  double seconds = 0, host_seconds = 0;
  bool holds_host = false;  // as a copy of pageable memory does
};

struct Blame {
  Site site = 0;
  ModuleNumber module = 0;
};

// A piece of work, or a wait of the host's.
struct Interval {
  Cost cost;
  Blame blame;
  Timeline timeline;
  Instant launched, start, end;
};

class Schedule {
 public:
  // Returns its start. A collective's end stays unknown, for its caller to settle.
  const Interval& launch(const Cost& cost, Timeline timeline, int device, Blame blame);
  // When what the stream has been given so far is over, and not before now.
  Instant mark(Timeline timeline);
  void stream_waits(Timeline timeline, const Instant& until);
  void host_waits(const Instant& until, Timeline timeline, Blame blame);
  // Each stream's mark at once.
  Instant mark_all();

  uint64_t count() const { return dropped + intervals.size(); }

  Instant host;
  std::deque<Interval> intervals;  // the latest
  uint64_t dropped = 0;
  uint64_t launches = 0, launches_at_last_wait = 0;
  Site last_launch = 0;

 private:
  Instant& free_at(Timeline timeline);
  double first_gap(Engine engine, int device, double ready, double seconds);
  const Interval& keep(Interval interval);

  std::vector<Instant> streams_;
  // By device and engine: the ends of its busy times, by their starts.
  std::map<std::pair<int, Engine>, std::map<double, double>> busy_;
  bool has_collectives_ = false;
};

}  // namespace devcheck::sim
