#include "sim/access/observer.h"

#include "sim/core/fork_safe.h"

namespace devcheck::sim {

std::shared_ptr<void> observe(std::shared_ptr<Observer> observer) {
  Locked<Observers>()->push_back(observer);
  ++observer_count;
  rerunning_observer_count += observer->reruns();
  return {observer.get(), [observer](void*) {
            rerunning_observer_count -= observer->reruns();
            --observer_count;
            std::erase(*Locked<Observers>(), observer);
          }};
}

Observers current_observers() {
  return *Locked<Observers>();
}

}  // namespace devcheck::sim
