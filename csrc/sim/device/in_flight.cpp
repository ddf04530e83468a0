#include "sim/device/in_flight.h"

#include <set>

#include "sim/support/fork_safe.h"
#include "sim/support/reports.h"

namespace devcheck::sim {
namespace {

using Works = std::vector<std::shared_ptr<InFlight>>;

struct Flights {
  std::set<std::shared_ptr<InFlight>> running;
  // A promise that failed stays, so that its bytes never pass for a result.
  std::set<std::shared_ptr<InFlight>> promised;
};

}  // namespace

std::shared_ptr<InFlight> InFlight::begin(c10::DeviceIndex device, Touched touched) {
  auto work = std::make_shared<InFlight>();
  work->device_ = device;
  work->touched_ = std::move(touched);
  Locked<Flights>()->running.insert(work);
  return work;
}

void InFlight::end(std::exception_ptr failure) {
  Touched released;  // after the lock, since freeing a storage takes another
  {
    const Locked<Flights> flights;
    flights->running.erase(shared_from_this());
    if (!failure) {
      flights->promised.erase(shared_from_this());
      promise_count = flights->promised.size();
      released = std::move(touched_);
    }
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
    failure_ = std::move(failure);
  }
  ending_.notify_all();
}

bool InFlight::has_ended() const {
  const std::lock_guard lock(mutex_);
  return has_ended_;
}

std::exception_ptr InFlight::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

bool InFlight::wait(std::chrono::milliseconds limit) const {
  if (!has_ended()) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    const bool is_limited = limit.count() > 0;
    block_until([&](std::chrono::milliseconds slice) {
      std::unique_lock lock(mutex_);
      const auto pause = is_limited ? std::min(slice, limit) : slice;
      return ending_.wait_for(lock, pause, [this] { return has_ended_; }) ||
             (is_limited && std::chrono::steady_clock::now() >= deadline);
    });
  }
  const bool is_over = has_ended();
  if (const auto error = failure()) {
    std::rethrow_exception(error);
  }
  return is_over;
}

void InFlight::promise() {
  const Locked<Flights> flights;
  if (!has_ended() || failure()) {
    flights->promised.insert(shared_from_this());
    promise_count = flights->promised.size();
  }
}

void wait_for_promises(const Footprint& footprint, bool is_written) {
  Works awaited;
  if (promise_count > 0) {
    const auto overlaps = [&](const Footprint& other) { return footprint.may_overlap(other); };
    const Locked<Flights> flights;
    std::ranges::copy_if(flights->promised, std::back_inserter(awaited), [&](const auto& work) {
      return std::ranges::any_of(work->touched_.writes, overlaps) ||
             (is_written && std::ranges::any_of(work->touched_.reads, overlaps));
    });
  }
  for (const auto& work : awaited) {
    work->wait();
  }
}

void wait_for_work(c10::DeviceIndex device, bool promised_only) {
  Works awaited;
  {
    const Locked<Flights> flights;
    std::ranges::copy_if(flights->running, std::back_inserter(awaited), [&](const auto& work) {
      return work->device_ == device && (!promised_only || flights->promised.contains(work));
    });
  }
  for (const auto& work : awaited) {
    work->wait();
  }
}

}  // namespace devcheck::sim
