#include "sim/storage/pinned_races.h"

#include <list>

#include "sim/core/fork_safe.h"
#include "sim/storage/pinned.h"
#include "sim/storage/race.h"

namespace devcheck::sim {
namespace {

constexpr size_t kMostPinnedInFlight = 256;

struct Checksum {
  Access access;
  size_t value;
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  const void* data;  // the storage's, at the time
};

size_t checksum_of(const Region& region) {
  const auto bytes = static_cast<size_t>(region.end() - region.first());
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(region.first()), bytes});
}

bool is_same_work(const Access& a, const Access& b) {
  return a.moment.timeline == b.moment.timeline && a.moment.tick == b.moment.tick;
}

struct PinnedInFlight {
  PinnedBlock block;
  History history;
  std::vector<Checksum> checksums;

  // A transfer that the host has raced with is forgotten, so that it can go on.
  void report(const Timelines& timelines, const Race::Party& last, const Accesses& earlier) {
    Race race{
        last.stream ? "stream-race" : "transfer-race",
        {last},
        block.start,
        c10::kCPU,
        block.bytes,
        block.origin};
    race.add(timelines, earlier);
    report_race_soon(std::move(race));
    if (!last.stream) {
      const auto has_raced = [&](const Access& each) {
        return std::ranges::any_of(earlier, std::bind_front(is_same_work, each));
      };
      history.erase(std::ranges::remove_if(history, has_raced).begin(), history.end());
      std::erase_if(checksums, [&](const Checksum& it) { return has_raced(it.access); });
    }
  }

  // Compares those that are chosen, and drops them.
  void settle(const Timelines& timelines, c10::function_ref<bool(const Access&)> is_chosen) {
    Accesses disturbed;
    std::erase_if(checksums, [&](const Checksum& it) {
      if (!is_chosen(it.access)) {
        return false;
      }
      if (has_changed(it)) {
        disturbed.insert(disturbed.begin(), it.access);
      }
      return true;
    });
    if (!disturbed.empty()) {
      report(timelines, {{}, Use::kWrite, {}}, disturbed);
    }
  }

  bool has_changed(const Checksum& checksum) const {
    // Memory that the program has registered may be freed without our hearing of it.
    const bool is_mapped =
        block.is_ours || (!checksum.storage.expired() &&
                          checksum.storage._unsafe_get_target()->data() == checksum.data);
    return is_mapped && checksum_of(checksum.access.region) != checksum.value;
  }
};

std::atomic<bool> has_pinned_in_flight{false};

// Under the lock of the timelines. The oldest come first.
std::list<PinnedInFlight>& pinned_in_flight() {
  return immortal<std::list<PinnedInFlight>>();
}

PinnedInFlight* find_in_flight(const void* address) {
  const auto found = std::ranges::find_if(pinned_in_flight(), [&](const PinnedInFlight& it) {
    return it.block.start <= address &&
           address < static_cast<const char*>(it.block.start) + it.block.bytes;
  });
  return found != pinned_in_flight().end() ? &*found : nullptr;
}

void drop_landed() {
  pinned_in_flight().remove_if([](const PinnedInFlight& it) { return it.history.empty(); });
  const bool is_any = !pinned_in_flight().empty();
  if (has_pinned_in_flight.exchange(is_any) != is_any) {
    on_pinned_in_flight(is_any);
  }
}

template <typename Action>
void if_in_flight(const void* address, const Action& act) {
  if (has_pinned_in_flight) {
    const Locked<Timelines> timelines;
    if (PinnedInFlight* pinned = find_in_flight(address)) {
      act(*timelines, *pinned);
      drop_landed();
    }
  }
}

}  // namespace

bool is_any_pinned_in_flight() {
  return has_pinned_in_flight;
}

bool is_in_flight(const c10::Storage& host) {
  bool is_found = false;
  if_in_flight(host.data(), [&](Timelines&, PinnedInFlight&) { is_found = true; });
  return is_found;
}

void check_stream_access(const c10::Storage& host, const Access& access) {
  const auto block = pinned_block_at(host.data());
  if (!block) {
    return;
  }
  // A forked child has none of its parent's transfers.
  [[maybe_unused]] static const bool once =
      (platform::reset_after_fork([] {
         pinned_in_flight().clear();
         has_pinned_in_flight = false;
       }),
       true);
  const Locked<Timelines> timelines;
  PinnedInFlight* pinned = find_in_flight(block->start);
  if (pinned == nullptr) {
    if (pinned_in_flight().size() == kMostPinnedInFlight) {
      pinned_in_flight().pop_front();
    }
    pinned = &pinned_in_flight().emplace_back(*block);
  }
  pinned->settle(*timelines, [&](const Access& it) { return it.region == access.region; });
  if (const Accesses racing = timelines->detector.access(pinned->history, access);
      !racing.empty()) {
    pinned->report(
        *timelines, {access.label, access.use, timelines->entry(access.moment.timeline)}, racing);
  }
  drop_landed();
}

void check_host_access(const c10::Storage& host, const Access& access) {
  if_in_flight(host.data(), [&](Timelines& timelines, PinnedInFlight& pinned) {
    if (const Accesses racing = timelines.detector.host_access(pinned.history, access);
        !racing.empty()) {
      pinned.report(timelines, {access.label, access.use, {}}, racing);
    }
  });
}

bool would_race(const c10::Storage& host, const Access& access) {
  bool races = false;
  if_in_flight(host.data(), [&](Timelines& timelines, PinnedInFlight& pinned) {
    races = !timelines.detector.host_access(pinned.history, access).empty();
  });
  return races;
}

void take_checksum(const c10::Storage& host, const Access& access) {
  if_in_flight(host.data(), [&](Timelines& timelines, PinnedInFlight& pinned) {
    if (!timelines.detector.is_over(access.moment) && access.region.is_one_run()) {
      if (pinned.checksums.size() == Detector::kMostAccesses) {
        pinned.checksums.erase(pinned.checksums.begin());
      }
      pinned.checksums.push_back(
          {access, checksum_of(access.region), host.getWeakStorageImpl(), host.data()});
    }
  });
}

void drop_checksums(const c10::Storage& host, const Region& region) {
  if_in_flight(host.data(), [&](Timelines& timelines, PinnedInFlight& pinned) {
    pinned.settle(timelines, [&](const Access& it) {
      return it.region.first() < region.end() && region.first() < it.region.end();
    });
  });
}

void compare_checksums() {
  const Locked<Timelines> timelines;
  for (PinnedInFlight& pinned : pinned_in_flight()) {
    std::vector<Checksum> changed;
    std::ranges::copy_if(pinned.checksums, std::back_inserter(changed), [&](const Checksum& it) {
      return pinned.has_changed(it);
    });
    for (const Checksum& checksum : changed) {
      pinned.settle(*timelines, std::bind_front(is_same_work, checksum.access));
    }
  }
  drop_landed();
}

void retire_finished_transfers(Timelines& timelines) {
  if (!has_pinned_in_flight) {
    return;
  }
  const auto is_over = [&](const Access& it) { return timelines.detector.is_over(it.moment); };
  for (PinnedInFlight& pinned : pinned_in_flight()) {
    pinned.settle(timelines, is_over);
    pinned.history.erase(
        std::ranges::remove_if(pinned.history, is_over).begin(), pinned.history.end());
  }
  drop_landed();
}

void forget_pinned(const void* start) {
  if_in_flight(start, [](Timelines& timelines, PinnedInFlight& pinned) {
    pinned.settle(timelines, [](const Access&) { return true; });
    pinned.history.clear();
  });
}

}  // namespace devcheck::sim
