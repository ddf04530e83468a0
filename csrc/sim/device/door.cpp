#include "sim/device/door.h"

#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>

#include "sim/device/in_flight.h"
#include "sim/device/runtime.h"
#include "sim/support/fork_safe.h"

namespace devcheck::sim {
namespace {

constexpr c10::DispatchKeySet kHiddenFrom =
    c10::autocast_dispatch_keyset | c10::DispatchKeySet(c10::DispatchKey::Tracer);

struct Observers {
  std::vector<std::weak_ptr<const Observer>> all;
};
std::atomic<int> observer_count{0};
std::array<std::atomic<int64_t>, kMaxDevices> passage_counts;
thread_local Door* outermost_door = nullptr;

}  // namespace

std::shared_ptr<const Observer> observe(Observer observer) {
  const std::shared_ptr<const Observer> held(
      new Observer(std::move(observer)), [](const Observer* released) {
        --observer_count;
        delete released;
      });
  const Locked<Observers> observers;
  std::erase_if(observers->all, [](const auto& each) { return each.expired(); });
  observers->all.push_back(held);
  ++observer_count;
  return held;
}

std::vector<int64_t> take_passage_counts() {
  std::vector<int64_t> counts;
  for (auto& count : passage_counts) {
    counts.push_back(count.exchange(0));
  }
  return counts;
}

Door::Door(std::string_view op, c10::Device device, bool keeps_record) {
  Door*& outermost = outermost_door;
  const bool is_outermost = outermost == nullptr;
  const c10::DeviceIndex index = device.is_cuda() ? device.index() : current_device();
  if (keeps_record || (is_outermost && (observer_count > 0 || promise_count > 0))) {
    passage_.reset(new Passage{std::string(op), current_stream(index), current_site(), {}, {}});
  }
  if (!is_outermost) {
    return;
  }
  outermost = this;
  outermost_ = &outermost;
  passage_counts[index].fetch_add(1, std::memory_order_relaxed);
  hidden_.emplace(kHiddenFrom);
  if (at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
    hides_from_profiler_ = true;
    at::enableRecordFunction(false);
  }
}

Door::~Door() {
  if (hides_from_profiler_) {
    at::enableRecordFunction(true);
  }
  if (outermost_ != nullptr) {
    *outermost_ = nullptr;
  }
}

void Door::declare(Footprint footprint, bool is_written) {
  if (passage_ != nullptr && std::ranges::count(footprint.sizes, 0) == 0) {
    wait_for_promises(footprint, is_written);
    Touched& touched = passage_->touched;
    (is_written ? touched.writes : touched.reads).push_back(std::move(footprint));
  }
}

void Door::rerun_with(std::function<void()> work) {
  if (passage_ != nullptr) {
    passage_->work = std::move(work);
  }
}

void Door::close() {
  if (passage_ != nullptr && outermost_ != nullptr && observer_count > 0) {
    const auto observers = Locked<Observers>()->all;
    for (const auto& each : observers) {
      if (const auto observer = each.lock()) {
        (*observer)(*passage_);
      }
    }
  }
}

void Passage::rerun() const {
  TORCH_CHECK(work, op, " has no work to run again");
  const c10::DeviceGuard guard(stream.device());
  Door door(op, stream.device());
  for (const Footprint& footprint : touched.reads) {
    door.declare(footprint, /*is_written=*/false);
  }
  for (const Footprint& footprint : touched.writes) {
    door.declare(footprint, /*is_written=*/true);
  }
  door.rerun_with(work);
  work();
  door.close();
}

}  // namespace devcheck::sim
