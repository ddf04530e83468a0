#include "sim/timing/schedule.h"

namespace devcheck::sim {
namespace {

constexpr size_t kMostIntervals = 300'000;
constexpr double kSecondsToWake = 5e-6;
// A shorter kernel leaves room for another stream's.
constexpr double kFillsTheDevice = 20e-6;

}  // namespace

Instant& Schedule::free_at(Timeline timeline) {
  streams_.resize(std::max<size_t>(streams_.size(), timeline + 1));
  return streams_[timeline];
}

double Schedule::first_gap(Engine engine, int device, double ready, double seconds) {
  auto& busy = busy_[{device, engine == Engine::kMemory ? Engine::kCompute : engine}];
  const double now = host.value().value();
  while (!busy.empty() && busy.begin()->second < now) {
    busy.erase(busy.begin());
  }
  auto next = busy.upper_bound(ready);
  ready = next != busy.begin() ? std::max(ready, std::prev(next)->second) : ready;
  for (; next != busy.end() && next->first < ready + seconds; ++next) {
    ready = next->second;
  }
  busy.emplace_hint(next, ready, ready + seconds);
  return ready;
}

const Interval& Schedule::keep(Interval interval) {
  if (intervals.size() == kMostIntervals) {
    intervals.front().end.value();  // which shortens the chains that hang on it
    intervals.pop_front();
    ++dropped;
  }
  return intervals.emplace_back(std::move(interval));
}

const Interval& Schedule::launch(const Cost& cost, Timeline timeline, int device, Blame blame) {
  Instant start = mark(timeline);
  has_collectives_ |= cost.engine == Engine::kNetwork;
  // After a collective, which starts are known depends on this machine's speed.
  if (!has_collectives_ && cost.seconds > kFillsTheDevice) {
    start = Instant() + first_gap(cost.engine, device, start.value().value(), cost.seconds);
  }
  const Instant end = cost.engine == Engine::kNetwork ? Instant::unknown() : start + cost.seconds;
  const Instant launched = std::exchange(host, host + cost.host_seconds);
  free_at(timeline) = end;
  host = cost.holds_host ? later(host, end) : host;
  ++launches;
  last_launch = blame.site;
  return keep({cost, blame, timeline, launched, start, end});
}

Instant Schedule::mark(Timeline timeline) {
  return later(free_at(timeline), host);
}

Instant Schedule::mark_all() {
  Instant last = host;
  for (const Instant& each : streams_) {
    last = later(last, each);
  }
  return last;
}

void Schedule::stream_waits(Timeline timeline, const Instant& until) {
  free_at(timeline) = later(free_at(timeline), until);
}

void Schedule::host_waits(const Instant& until, Timeline timeline, Blame blame) {
  const Instant before = std::exchange(host, later(host, until) + kSecondsToWake);
  host.value();  // its collectives are over, so this makes the next ones cheap
  launches_at_last_wait = launches;
  keep({{.engine = Engine::kHostWait}, blame, timeline, before, before, host});
}

}  // namespace devcheck::sim
