// A captured graph. A replay does the recorded work again, on the same memory with the same
// scalars.
#pragma once

#include "sim/access/capture.h"

namespace devcheck::sim {

// A block that the program freed although a graph still uses it.
struct FreedInput {
  const char* op;
  bool is_written;
  Site captured, freed;
  c10::DeviceIndex device;
  size_t bytes;
  Origin origin;
};
void report_freed_input(const FreedInput& input);

class Graph {
 public:
  // Begins to capture the stream.
  Graph(c10::Stream stream, std::shared_ptr<Pool> pool, CaptureMode mode);
  Graph(const Graph&) = delete;
  ~Graph();

  void end_capture();
  bool is_empty() const;
  // On the current stream of the device that it was captured on.
  void replay();

  // 0 once the capture has ended.
  uint64_t capture_number() const { return capture_ ? capture_->number : 0; }

 private:
  void report_freed_inputs() const;
  void run_steps(const std::vector<c10::Stream>& streams) const;

  std::shared_ptr<Pool> pool_;
  std::shared_ptr<Capture> capture_;
  Recording recording_;
  std::optional<Mark> last_replay_;  // CUDA orders the launches of one graph
};

}  // namespace devcheck::sim
