// A compiled kernel's launch outside an audit: what is wrong with it, and going on without it.
#pragma once

#include <optional>

#include "sim/runtime/callers.h"
#include "sim/runtime/kernel_arguments.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {

struct MisplacedPointer {
  int position;
  uintptr_t address;
  std::optional<Allocation> allocation;  // none for the host's memory
};

struct LaunchFaults {
  std::string kernel;
  Caller caller;
  int device;
  std::string refusal;
  std::vector<MisplacedPointer> misplaced;
  std::optional<uintptr_t> wrong_stream;
};
void report_launch_faults(const LaunchFaults& faults);
void report_skipped_kernel(const std::string& kernel, const std::string& library);

// What the launching library has done that makes an odd launch correct.
struct Precautions {
  bool has_ordered_stream;
  bool has_peer_access;
  bool uses_only_own_memory;
};
void judge_launch(
    const Launch& launch, const LaunchVerdict& verdict, const KernelArguments& arguments,
    const Precautions& precautions);

// For --shapes-only.
void make_up_what_it_could_write(const KernelArguments& arguments);

}  // namespace devcheck::sim
