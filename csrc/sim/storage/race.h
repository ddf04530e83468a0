// A race, as it is handed to Python.
#pragma once

#include "sim/origins/sites.h"
#include "sim/races/timelines.h"

namespace devcheck::sim {

struct Race {
  struct Party {
    Label label;
    Use use;
    std::optional<Timelines::Entry> stream;  // none for the host
  };

  const char* kind;
  std::vector<Party> parties;  // the access that came last, and then the earlier ones
  // The block. Where memory is reused, it is the freed one, whose address is null.
  const void* address;
  c10::Device device;
  size_t bytes;
  Origin origin;
  Site freed = 0, reallocated = 0;
  std::optional<Timelines::Entry> owner{};

  void add(const Timelines& timelines, const Accesses& accesses) {
    for (const Access& each : accesses) {
      parties.push_back({each.label, each.use, timelines.entry(each.moment.timeline)});
    }
  }
};

// Takes the GIL.
void report_race(const Race& race);
// With the lock of the timelines held. Python's main thread reports it at its next chance.
void report_race_soon(Race race);

}  // namespace devcheck::sim
