// How a model watches all work: derive from Observer, and pass it to observe(). While no observer
// is there, no OpRecord is built.
#pragma once

#include <memory>

#include "sim/access/op_record.h"

namespace devcheck::sim {

// Called on the thread of the work, within its scope, so ops that it calls are not observed.
class Observer {
 public:
  virtual ~Observer() = default;

  // The record has no footprints yet. Raising keeps the work from running.
  virtual void start(const OpRecord& record) = 0;
  // The work has been done, or handed to a communicator.
  virtual void end(const OpRecord& record) = 0;
  // In place of end(), for work that raised.
  virtual void fail(const OpRecord&) noexcept {}

  // Whether it calls OpRecord::rerun(), which keeps every op off the plain path.
  virtual bool reruns() const { return false; }
};
using Observers = std::vector<std::shared_ptr<Observer>>;

// Observes for as long as the result is held.
[[nodiscard]] std::shared_ptr<void> observe(std::shared_ptr<Observer> observer);
Observers current_observers();

inline std::atomic<int> observer_count{0}, rerunning_observer_count{0};

}  // namespace devcheck::sim
