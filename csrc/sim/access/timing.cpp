#include "sim/access/timing.h"

#include <ATen/SequenceNumber.h>

#include "sim/access/op_record.h"
#include "sim/core/fork_safe.h"
#include "sim/races/timelines.h"
#include "sim/storage/accounts.h"

namespace devcheck::sim {
namespace {

struct ForwardOps {
  struct Entry {
    uint64_t node = UINT64_MAX - 1;  // no node's; every AccumulateGrad has the last number
    Blame blame;
  };
  Entry& of(uint64_t node) { return entries[node % entries.size()]; }

  std::vector<Entry> entries{1 << 17};
};

Timeline timeline_of(c10::Stream stream) {
  return Locked<Timelines>()->of(stream);
}

}  // namespace

Blame current_blame() {
  Blame blame{lineage.site != 0 ? lineage.site : current_site(), current_module()};
  const std::optional<uint64_t> node = is_in_backward() ? current_node_number() : std::nullopt;
  static constinit thread_local uint64_t noted = 0;
  const uint64_t next = at::sequence_number::peek(), first = std::exchange(noted, next);
  const Locked<ForwardOps> forward;
  // The nodes since the last op include those of views, whose gradients may be copies.
  for (uint64_t each = std::max(first, next - std::min<uint64_t>(next, 8)); each < next; ++each) {
    forward->of(each) = {each, blame};
  }
  const bool is_recomputed = next != first;
  return node && !is_recomputed && forward->of(*node).node == *node ? forward->of(*node).blame
                                                                    : blame;
}

Interval time_launch(Cost cost, c10::Stream stream, Blame blame) {
  if (replayed != nullptr) {  // a graph is one launch
    cost.host_seconds = 0;
  }
  const Timeline timeline = timeline_of(stream);
  return Locked<Schedule>()->launch(cost, timeline, stream.device_index(), blame);
}

void time_host(double seconds) {
  const Locked<Schedule> schedule;
  schedule->host = schedule->host + seconds;
}

Instant time_mark(c10::Stream stream) {
  const Timeline timeline = timeline_of(stream);
  return Locked<Schedule>()->mark(timeline);
}

void time_stream_wait(c10::Stream stream, const Instant& until) {
  const Timeline timeline = timeline_of(stream);
  Locked<Schedule>()->stream_waits(timeline, until);
}

void time_host_wait(const Instant& until, c10::Stream stream) {
  if (!is_timing_muted) {
    const Timeline timeline = timeline_of(stream);
    const Blame blame{current_site()};
    Locked<Schedule>()->host_waits(until, timeline, blame);
  }
}

void time_device_wait(c10::DeviceIndex device) {
  Instant last;
  for (const std::vector<Timeline> all = Locked<Timelines>()->on_device(device);
       const Timeline each : all) {
    const Locked<Schedule> schedule;
    last = later(last, schedule->mark(each));
  }
  time_host_wait(last, c10::Stream(c10::Stream::DEFAULT, {c10::kCUDA, device}));
}

double seconds_between(const Instant& start, const Instant& end) {
  const Locked<Schedule> schedule;
  return end.value().value_or(0) - start.value().value_or(0);
}

}  // namespace devcheck::sim
