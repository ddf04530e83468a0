// Stream capture: which streams are being recorded, what they have recorded, and what they refuse.
#pragma once

#include <variant>

#include "sim/access/generator.h"
#include "sim/access/op_record.h"
#include "sim/access/streams.h"
#include "sim/platform/process.h"
#include "sim/storage/pool.h"

namespace devcheck::sim {

// simulator/graphs/capture_errors.py has the words for each, in this order.
enum class Refusal {
  kHostWait,
  kPageableCopy,
  kUncapturedWork,
  kCapturedEvent,
  kDefaultStream,
  kOtherCapture,
  kUnjoinedWork,
  kReplay,
  kUnsafeCall,
  kFirstBlasCall,
  kAutotuning,
  kNewSeed,
  kGeneratorCall,
};

struct Violation {
  Refusal refusal;
  const char* call;
  Site site;
  Site other;  // the event's record, or the unjoined work
  Site began;
};
// `is_echo` if this call fails only because an earlier violation has spoilt the capture.
[[noreturn]] void report_violation(const Violation& violation, bool is_echo);

// CUDA's own refusals also spoil the capture, which may be null; PyTorch's do not.
[[noreturn]] void refuse_in_capture(
    const std::shared_ptr<Capture>& capture, Refusal refusal, const char* call, Site other = 0);

// Whose unsafe calls a capture forbids, as cudaStreamCaptureMode says: all threads', its own, none.
enum class CaptureMode { kGlobal, kThreadLocal, kRelaxed };

// For a call that may wait or allocate, whatever its stream.
void forbid_unsafe_call(c10::DeviceIndex device, Refusal refusal, const char* call);

// The process-wide settings that choose an op's kernel, which a graph then keeps.
struct KernelSettings {
  caffe2::TypeMeta default_dtype;
  bool is_deterministic, only_warns;

  static KernelSettings current();
  void apply() const;
  bool operator==(const KernelSettings&) const = default;
};

struct Step {
  struct Work {
    OpRecord record;
    std::vector<std::shared_ptr<Block>> blocks;
    KernelSettings settings = KernelSettings::current();
  };
  struct Record {};
  struct Wait {
    size_t record;  // its step
  };

  size_t branch;  // 0 is the stream on which the capture began
  std::variant<Work, Record, Wait> action;
};

// What a finished capture leaves.
struct Recording {
  std::vector<c10::Stream> branches;
  std::vector<Step> steps;
  // Each generator that it draws from, and by how much one replay advances it.
  std::map<std::shared_ptr<RandomState>, uint64_t> draws;
};

class Capture : public CaptureState, public std::enable_shared_from_this<Capture> {
 public:
  static std::shared_ptr<Capture> begin(
      c10::Stream stream, std::shared_ptr<Pool> pool, CaptureMode mode);
  // The capture is over even if this raises.
  Recording end();
  void abandon();

  void add(OpRecord record);
  void record(Mark& mark);
  void wait(c10::Stream stream, const Mark& mark, const char* call);
  // Call before the state changes. Returns how far it has come since the capture began.
  uint64_t follow(const std::shared_ptr<RandomState>& state);

  bool forbids_unsafe_calls() const;  // on this thread
  bool is_spoilt() const;
  void raise_if_spoilt() const;

 private:
  friend void refuse_in_capture(const std::shared_ptr<Capture>&, Refusal, const char*, Site);

  struct Branch {
    Clock clock;
    Moment last_work;
    Site last_site = 0;
  };
  size_t branch_of(c10::Stream stream);
  void clear_results() const;

  // All under the lock of the table of captures.
  Recording recording_;  // whose draws hold the generators' first offsets, until the end
  std::vector<Branch> branches_;
  Site began_ = 0;
  CaptureMode mode_ = CaptureMode::kGlobal;
  platform::ThreadId thread_ = platform::this_thread();
  bool is_over_ = false;
  std::optional<Violation> spoilt_by_;
};

// Set while a compiled graph runs op by op. What it uploads would be constants of its kernels.
inline thread_local bool uploads_are_constants = false;

inline std::shared_ptr<Capture> capture_of(c10::Stream stream) {
  return std::static_pointer_cast<Capture>(capture_state_of(stream));
}
inline std::shared_ptr<Capture> capture_on(c10::DeviceIndex device) {
  return std::static_pointer_cast<Capture>(capture_state_on(device));
}

}  // namespace devcheck::sim
