#include "sim/access/in_flight.h"

#include <c10/util/ScopeExit.h>

#include <set>
#include <thread>

#include "sim/core/fork_safe.h"
#include "sim/core/reports.h"

namespace devcheck::sim {

struct FlightList {
  // Oldest first. One that failed stays, so that its bytes never pass for a result.
  InFlight::Flights flights;
  uint64_t count = 0;
  std::map<unsigned long, HeldThread> held;

  FlightList() {
    platform::reset_after_fork([] { flight_count = 0; });  // no thread there will end them
  }

  InFlight::Flights touching(const Span& span) const {
    InFlight::Flights found;
    std::ranges::copy_if(flights, std::back_inserter(found), [&](const auto& flight) {
      return std::ranges::any_of(
          flight->spans_, [&](const Span& other) { return span.conflicts_with(other); });
    });
    return found;
  }

  // The last of each timeline, which follows the others.
  InFlight::Flights within(const Clock& clock) const {
    InFlight::Flights found;
    std::set<Timeline> seen;
    for (auto each = flights.rbegin(); each != flights.rend(); ++each) {
      const Moment moment = (*each)->moment_;
      if (moment.tick > 0 && clock.covers(moment) && !(*each)->has_raised_ &&
          seen.insert(moment.timeline).second) {
        found.push_back(*each);
      }
    }
    return found;
  }
};

std::shared_ptr<InFlight> InFlight::begin(
    Moment moment, const Clock& clock, std::vector<Span> spans) {
  auto flight = std::make_shared<InFlight>();
  const Locked<FlightList> list;
  flight->predecessors_ = list->within(clock);
  // Streams have ordered these already, unless there is a race. Its values stay repeatable.
  for (const Span& span : spans) {
    for (const auto& other : list->touching(span)) {
      const bool is_ordered = other->moment_.tick > 0 && clock.covers(other->moment_);
      if (!is_ordered && std::ranges::count(flight->predecessors_, other) == 0) {
        flight->predecessors_.push_back(other);
      }
    }
  }
  flight->number_ = ++list->count;
  flight->moment_ = moment;
  flight->spans_ = std::move(spans);
  list->flights.push_back(flight);
  flight_count = list->flights.size();
  return flight;
}

void InFlight::end(std::exception_ptr failure) {
  std::vector<Span> released;  // after the lock, since freeing a storage may take another
  {
    const Locked<FlightList> list;
    if (!failure) {
      std::erase(list->flights, shared_from_this());
      flight_count = list->flights.size();
      released = std::move(spans_);
    }
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
    failure_ = std::move(failure);
  }
  ending_.notify_all();
  for (const auto& callback : std::exchange(callbacks_, {})) {
    callback(failure_ != nullptr);
  }
}

void InFlight::when_ended(std::function<void(bool)> callback) {
  std::unique_lock lock(mutex_);
  if (!has_ended_) {
    return callbacks_.push_back(std::move(callback));
  }
  lock.unlock();
  callback(failure_ != nullptr);
}

bool InFlight::has_ended() const {
  const std::lock_guard lock(mutex_);
  return has_ended_;
}

std::exception_ptr InFlight::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

bool InFlight::wait(Hold hold, std::chrono::milliseconds limit) {
  if (!has_ended()) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    const bool is_limited = limit.count() > 0;
    if (hold != Hold::kNone && !is_limited) {
      const HeldThread thread{platform::this_thread(), number_, hold, current_site()};
      Locked<FlightList>()->held[thread.thread] = thread;
    }
    const auto go_on =
        c10::make_scope_exit([] { Locked<FlightList>()->held.erase(platform::this_thread()); });
    block_until([&](std::chrono::milliseconds slice) {
      std::unique_lock lock(mutex_);
      const auto pause = is_limited ? std::min(slice, limit) : slice;
      return ending_.wait_for(lock, pause, [this] { return has_ended_; }) ||
             (is_limited && std::chrono::steady_clock::now() >= deadline);
    });
  }
  const bool is_over = has_ended();
  if (const auto error = failure()) {
    has_raised_ = true;
    std::rethrow_exception(error);
  }
  return is_over;
}

void wait_for_flights(const Span& span, Hold hold) {
  const auto flights = Locked<FlightList>()->touching(span);
  for (const auto& flight : flights) {
    flight->wait(hold);
  }
}

void wait_for_flights(const Clock& clock) {
  if (flight_count > 0) {
    const auto flights = Locked<FlightList>()->within(clock);
    for (const auto& flight : flights) {
      flight->wait(Hold::kAsOnGpu);
    }
  }
}

bool has_running_flights(const Clock& clock) {
  const auto flights = Locked<FlightList>()->within(clock);
  return !std::ranges::all_of(flights, &InFlight::has_ended);
}

void let_flights_advance() {
  block_until([](std::chrono::milliseconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    return true;
  });
}

std::vector<HeldThread> held_threads() {
  std::vector<HeldThread> threads;
  const Locked<FlightList> list;
  for (const auto& [_, thread] : list->held) {
    threads.push_back(thread);
  }
  return threads;
}

}  // namespace devcheck::sim
