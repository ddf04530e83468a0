// A value that went wrong in silence, and the report once it matters.
#pragma once

#include <ATen/core/Tensor.h>

#include "sim/storage/block.h"

namespace devcheck::sim {

// A tensor as the report describes it, long after it may have been freed.
struct Subject {
  const void* address;
  c10::DeviceIndex device;
  Origin origin;
  c10::ScalarType dtype;
  std::vector<int64_t> sizes;

  static Subject of(const at::Tensor& tensor);
};

struct Flaw {
  // simulator/flaws/findings.py has the words for each, in this order.
  enum class Kind { kHalfRange, kUnwritten, kConflict, kAtomicOrder };

  // Null once flaws of that kind, op and line have been reported, or have cost too much.
  static std::shared_ptr<Flaw> make(Kind kind, const char* op, const at::Tensor& tensor);

  bool is_followed() const { return *runs_left > 0; }
  // Records the running op, as the one that made the flaw or, if unwritten, that read it.
  void blame(const char* op);

  Kind kind;
  Subject tensor;
  std::shared_ptr<std::atomic<int>> runs_left;  // shared with the others of its op and line

  const char* op = nullptr;
  Site site = 0;
  Site forward_site = 0;  // in a backward pass
  bool is_in_backward = false;
  Calls calls{};
  std::vector<Subject> inputs{};

  bool is_only_copied = true;          // for unwritten memory: no op has computed with it yet
  Site host_site = 0;                  // and where the host allocated it, if it was uploaded
  Underflow underflow{};               // if a zero, and no overflow, made it non-finite
  double magnitude = 0;                // what an overflow would have been
  bool may_be_mask = false;            // it is -inf alone, as stacked masks are on purpose
  std::atomic<bool> is_tested{false};  // the program has looked for inf or NaN
};

// As in simulator/native.pyi.
enum class Sink {
  kHost,
  kHostInBulk,  // the host gets a whole buffer, and may use only a part
  kFile,
  kParameter,
};

// Reports it unless programs cause that on purpose, and then follows it no further.
void reach(Flaw& flaw, Sink sink, const at::Tensor& tensor);
// Takes the GIL.
void report_flaw(const Flaw& flaw, Sink sink, const at::Tensor& tensor);

// So that each test gets its own reports.
void forget_reported_flaws();

// Call within an op's scope. It remembers the line of the autograd node that the op has just got.
void note_forward_site();
}  // namespace devcheck::sim
