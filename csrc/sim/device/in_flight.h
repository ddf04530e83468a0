// Work that ends after its call has returned. Only collectives do, since they wait for other ranks.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "sim/device/footprint.h"

namespace devcheck::sim {

class InFlight : public std::enable_shared_from_this<InFlight> {
 public:
  static std::shared_ptr<InFlight> begin(c10::DeviceIndex device, Touched touched);
  void end(std::exception_ptr failure);

  bool has_ended() const;
  std::exception_ptr failure() const;
  // Rethrows the failure. Returns false if `limit`, where it is not zero, passes first.
  bool wait(std::chrono::milliseconds limit = {}) const;

  // NCCL's future is complete from the start, and streams order what follows it. So from this call
  // on, whoever comes to the door for the work's bytes waits there.
  void promise();

 private:
  friend void wait_for_promises(const Footprint&, bool);
  friend void wait_for_work(c10::DeviceIndex, bool);

  c10::DeviceIndex device_ = 0;
  Touched touched_;  // under the lock of the list of all work

  mutable std::mutex mutex_;
  mutable std::condition_variable ending_;
  bool has_ended_ = false;
  std::exception_ptr failure_;
};

inline std::atomic<size_t> promise_count{0};
void wait_for_promises(const Footprint& footprint, bool is_written);

// A device waits for all its work, and a stream for what futures have promised it.
void wait_for_work(c10::DeviceIndex device, bool promised_only);

}  // namespace devcheck::sim
