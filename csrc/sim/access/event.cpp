#include "sim/access/event.h"

#include "sim/access/timing.h"
#include "sim/core/fork_safe.h"

namespace devcheck::sim {

std::shared_ptr<const Event::Recorded> Event::recorded() const {
  const std::lock_guard lock(fork_safe_mutex<Event>());
  return recorded_;
}

void Event::record(c10::Stream stream) {
  auto fresh =
      std::make_shared<const Recorded>(Recorded{mark(stream), std::chrono::steady_clock::now()});
  const std::lock_guard lock(fork_safe_mutex<Event>());
  recorded_.swap(fresh);
}

void Event::hold_back(c10::Stream stream) const {
  stream_waits(stream, recorded()->mark, "Event.wait");
}

void Event::synchronize() const {
  host_waits_for(recorded()->mark, "Event.synchronize");
}

bool Event::query() {
  const auto last = recorded();
  was_unawaited_ = !is_known_over(last->mark);
  return poll(last->mark, "Event.query");
}

double Event::milliseconds_until(const Event& end) const {
  for (const Event* event : {&end, this}) {
    if (event->was_unawaited_ && is_checking_races) {
      report_unfinished_event(event->recorded()->mark.site);
    }
  }
  if (is_timing) {
    return 1000 * seconds_between(recorded()->mark.time, end.recorded()->mark.time);
  }
  return std::chrono::duration<double, std::milli>(end.recorded()->time - recorded()->time).count();
}

}  // namespace devcheck::sim
