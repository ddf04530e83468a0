// What the native code asks of Python. A report raises the error that Python builds for it; where
// Python returns instead, the program carries on. All take the GIL, so no lock may be held.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/FunctionRef.h>

#include <chrono>
#include <string>
#include <vector>

namespace devcheck::sim {

struct ReportedOperand {
  std::string name;
  at::TensorBase tensor;
  std::string role;
  bool misplaced;
};

// Returns the device to carry on with.
c10::Device report_misplaced(const std::string& op, const std::vector<ReportedOperand>& operands);
void report_wrong_generator(const std::string& op, c10::DeviceType given);
// A custom op's CPU kernel stands in, though we cannot tell that CUDA has one...
void report_unverified_kernel(const std::string& op);
// ...or that CUDA's would take these devices.
void report_unverified_placement(const std::string& op);
// Raises, or with warn_only warns. `kernel` is CUDA's name for it.
void report_nondeterministic(const std::string& op, const std::string& kernel);

// The CPU's kernel has raised `error`. Returns unless that is where CUDA's would assert.
void report_failed_check(
    const std::string& op, const c10::Error& error, const std::vector<ReportedOperand>& operands);

// Under --shapes-only, a value that was never computed has reached the program...
void report_made_up_value(const std::string& op);
// ...or has decided a result's size, by selecting that many of a mask's elements.
void report_made_up_size(const std::string& op, int64_t selected, int64_t elements);

struct Shortage {
  c10::DeviceIndex device;
  size_t wanted;
  size_t tried = 0;  // what the allocator asked the device for
  size_t free = 0, allowed = 0, allocated = 0, reserved = 0, in_tensors = 0;
};
[[noreturn]] void report_out_of_memory(const Shortage& shortage);
[[noreturn]] void report_missing_kernel(const std::string& op, c10::DispatchKey key);
// `words` are CUDA's, and `exception` names its class.
[[noreturn]] void report_refused_dtypes(
    const std::string& op, const std::string& exception, const std::string& words,
    const std::vector<ReportedOperand>& operands);
[[noreturn]] void report_refusal(
    const std::string& op, const std::string& words, const std::string& problem,
    const std::string& hint);
[[noreturn]] void report_forbidden_wait(const std::string& op);
[[noreturn]] void report_not_simulated(const std::string& op, const std::string& feature);
// Ends the process, for a caller that cannot take an exception.
[[noreturn]] void report_fatally_not_simulated(const std::string& feature);

// A cudaDeviceProp, or nothing if its layout is unknown.
std::string ask_device_properties();

// Calls `wait_up_to` until it returns true, while other Python threads and Ctrl-C keep working.
void block_until(c10::function_ref<bool(std::chrono::milliseconds)> wait_up_to);
// For C++ that catches an exception which has passed through Python.
void discard_python_error();
// The same within a handler, except that Ctrl-C and its like go on their way.
void rethrow_if_interrupted();

}  // namespace devcheck::sim
