// Work that ends after its call has returned. Only collectives do, since they wait for other ranks.
// As on a GPU the host goes on meanwhile, until it waits for the stream or needs the result.
#pragma once

#include <c10/core/Storage.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "sim/core/clock.h"
#include "sim/origins/sites.h"

namespace devcheck::sim {

// Some bytes of a backing.
struct Span {
  c10::Storage backing;
  int64_t first, end;
  bool is_written;

  bool conflicts_with(const Span& other) const {
    return (is_written || other.is_written) && backing.is_alias_of(other.backing) &&
           first < other.end && other.first < end;
  }
};

// Why a thread waits for a flight.
enum class Hold {
  kNone,     // the simulator's own wait, or one with a timeout
  kAsOnGpu,  // a GPU would hold it too
  // A GPU would not block here; we do, because the op needs the collective's result.
  kOnDefaultStream,
  kOnSideStream,
};

class InFlight : public std::enable_shared_from_this<InFlight> {
 public:
  using Flights = std::vector<std::shared_ptr<InFlight>>;

  // `clock` is its stream's. Work that is on no stream, as gloo's, has a `moment` whose tick is 0.
  static std::shared_ptr<InFlight> begin(
      Moment moment, const Clock& clock, std::vector<Span> spans);
  void end(std::exception_ptr failure);

  uint64_t number() const { return number_; }
  // Moves out the collectives that must end first. Later calls return nothing.
  Flights take_predecessors() { return std::move(predecessors_); }

  // Calls it at once, or on the thread that ends the flight.
  void when_ended(std::function<void(bool has_failed)> callback);
  bool has_ended() const;
  std::exception_ptr failure() const;
  bool has_raised() const { return has_raised_; }
  // Rethrows the failure. Returns false if `limit`, where it is not zero, passes first.
  bool wait(Hold hold, std::chrono::milliseconds limit = {});

 private:
  friend struct FlightList;

  uint64_t number_ = 0;
  Moment moment_;
  std::vector<Span> spans_;  // under the lock of the list
  Flights predecessors_;
  std::atomic<bool> has_raised_{false};

  mutable std::mutex mutex_;
  std::condition_variable ending_;
  bool has_ended_ = false;
  std::vector<std::function<void(bool)>> callbacks_;
  std::exception_ptr failure_;
};

inline std::atomic<size_t> flight_count{0};

void wait_for_flights(const Span& span, Hold hold);
void wait_for_flights(const Clock& clock);
bool has_running_flights(const Clock& clock);
// Call when a poll finds unfinished work. It releases the GIL, so the collectives' threads can run.
void let_flights_advance();

struct HeldThread {
  unsigned long thread;  // as Python's threading.get_ident()
  uint64_t flight;
  Hold hold;
  Site site;
};
std::vector<HeldThread> held_threads();

}  // namespace devcheck::sim
