// A CUDA event that has been recorded. Any thread may use it.
#pragma once

#include <chrono>

#include "sim/access/streams.h"

namespace devcheck::sim {

class Event {
 public:
  void record(c10::Stream stream);
  void hold_back(c10::Stream stream) const;
  void synchronize() const;
  bool query();
  // As PyTorch does, call query() on both first.
  double milliseconds_until(const Event& end) const;

 private:
  struct Recorded {
    Mark mark;
    std::chrono::steady_clock::time_point time;
  };
  std::shared_ptr<const Recorded> recorded() const;

  std::shared_ptr<const Recorded> recorded_;
  // At the last query() the host had not waited for it, so on a GPU it might have been unfinished.
  std::atomic<bool> was_unawaited_{false};
};

[[noreturn]] void report_unfinished_event(Site recorded);

}  // namespace devcheck::sim
