#include "sim/device/door.h"

#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <thread>

#include "sim/device/in_flight.h"
#include "sim/device/runtime.h"
#include "sim/support/fork_safe.h"
#include "sim/support/reports.h"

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

std::atomic<int> open_doors{0};
std::atomic<bool> are_doors_shut{false};
// A door may stay open for as long as another rank takes, which may be waiting for the mover.
constexpr std::chrono::seconds kPatience(5);

template <typename Condition>
void poll_until(const Condition& holds) {
  block_until([&](std::chrono::milliseconds slice) {
    const auto deadline = std::chrono::steady_clock::now() + slice;
    while (!holds() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return holds();
  });
}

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

bool is_behind_door() {
  return outermost_door != nullptr;
}

std::vector<int64_t> take_passage_counts() {
  std::vector<int64_t> counts;
  for (auto& count : passage_counts) {
    counts.push_back(count.exchange(0));
  }
  return counts;
}

void with_doors_shut(const std::function<void()>& move) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    open_doors = 0;
    are_doors_shut = false;
  });
  are_doors_shut = true;
  const auto reopen = c10::make_scope_exit([] { are_doors_shut = false; });
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  poll_until([&] { return open_doors == 0 || std::chrono::steady_clock::now() > deadline; });
  move();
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
  for (++open_doors; are_doors_shut; ++open_doors) {
    --open_doors;
    poll_until([] { return !are_doors_shut; });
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
    --open_doors;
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
