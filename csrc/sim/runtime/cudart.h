// The stand-in CUDA runtime, for extensions and foreign libraries. It answers their questions and
// moves their bytes. No kernel of theirs is ever read or run.
#pragma once

#include <c10/util/FunctionRef.h>

#include <string>
#include <vector>

namespace devcheck::sim {

// Takes over the CUDA calls of every library that was loaded since the last call.
void stand_in_for_cudart();

struct LaunchRecord {
  int device;
  uintptr_t stream;
  bool stream_has_waited;  // for an event or through the host, as a side stream must
  std::string refusal;     // why a GPU would not launch it
};
// For audits: from now on a launch is recorded and skipped, where it would be "not simulated".
void record_launches();
std::vector<LaunchRecord> take_launches();

// How many launches --shapes-only has skipped on this thread.
uint64_t skipped_launches();

// Runs host code up to its first launch. False if it returns without one.
bool reaches_a_launch(c10::function_ref<void()> host_code);

}  // namespace devcheck::sim
