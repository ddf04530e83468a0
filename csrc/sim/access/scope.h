// The scope that all work on a device opens and closes: ops, Triton launches, collectives and
// replays. The work declares what it touches. Only a thread's outermost scope counts, since an
// emulated kernel is many ops. No tracer, autocast or profiler sees inside it.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <memory>
#include <optional>
#include <set>

#include <ATen/core/LegacyTypeDispatch.h>
#include "sim/access/in_flight.h"
#include "sim/access/observer.h"
#include "sim/storage/block.h"

namespace devcheck::sim {

class Capture;

// Whether a capture or an observer may want to run work again.
bool is_anyone_rerunning();

// Whether this thread is within a kernel of ours, whose own ops are not the program's.
bool is_in_scope();

// By device: how many scopes were opened since the last call.
std::vector<int64_t> take_op_counts();
// As Python's threading.get_ident() names them.
std::set<unsigned long> threads_that_used_cuda();

// For moving a backing, which would lose the writes of a kernel on another thread: runs `move`
// while no scope is open. Call it outside any, and from one thread at a time.
void with_work_paused(const std::function<void()>& move);

// Call declare() before touching a tensor. Triton launches call expose(), and declare afterwards.
// While its stream is being captured, the scope records the work and undoes what it writes.
class AccessScope {
 public:
  enum class Kind {
    kWork,
    kCollective,  // it takes the bytes now, and is ordered by its flight
    kGloo,        // the same, but on no stream and not checked for races
    kLook,        // the simulator's own access, which is not observed, captured or checked
  };

  // `op` must live for ever; see intern().
  AccessScope(const char* op, c10::Device device, Kind kind = Kind::kWork);
  AccessScope(const AccessScope&) = delete;
  ~AccessScope();

  // Null outside any.
  static AccessScope* outermost();
  // The declarations of an inner scope do nothing, so hot paths skip them.
  bool is_outermost() const { return outermost_ != nullptr; }
  bool wants_rerun() const { return wants_rerun_; }
  const char* op() const { return op_; }
  c10::DeviceIndex device() const { return device_; }
  const std::shared_ptr<Capture>& capture() const;

  // Each waits for any collective that is still using the bytes, and then checks for races. Pinned
  // memory counts as touched by the stream.
  void declare(const at::TensorBase& dense, Use use, bool is_exact = true);
  void declare(Footprint footprint);
  // Does nothing if it turns out to be an argument's memory.
  void declare_result(const at::TensorBase& dense);
  // Host memory that the call itself reads or writes, as against its stream.
  void declare_on_host(const at::TensorBase& dense, Use use);
  // Before raw access to a whole storage: waits for the collectives that use it.
  void expose(const c10::Storage& storage);

  // As a copy between GPUs does, orders the work both ways with that device's current stream.
  void reach_device(c10::DeviceIndex other);
  // The call returns only when its stream is done.
  void host_waits();

  // The work sees to the marks of what it writes. Otherwise they are forgotten, which is always
  // safe.
  void keep_marks() { keeps_marks_ = true; }
  bool is_checked_for_races() const { return is_checked_; }
  void rerun_with(std::function<void()> work, bool opens_scope = false);
  // For a capture: the state that the work is about to advance, and going back to its first draw.
  void draws_from(const std::shared_ptr<RandomState>& state);
  void rewind_draws();
  // --time-report: call it once the work is done. A capture keeps it for the replays.
  void takes(const Cost& cost, Blame blame);
  // For a collective, once it has declared its tensors.
  std::shared_ptr<InFlight> begin_flight();

  // Work that raised never gets here.
  void close() {
    if (host_waits_ || rare_ != nullptr) [[unlikely]] {
      finish();
    }
  }

 private:
  struct Rare;  // what most work has no need of
  Rare& rare();
  void start_recording();
  void finish();
  void leave() noexcept;
  Access access(const Region& region, Use use, bool is_exact);
  bool is_collective() const { return kind_ == Kind::kCollective || kind_ == Kind::kGloo; }
  // Keeps the bytes apart from collectives in flight, and from a capture's writes.
  void claim(const Block& block, const Access& access);
  void touch(Block& block, Access&& access);
  void touch_host(const Footprint& footprint);
  void wait_for(const Span& span) const;
  void save(const c10::Storage& storage, int64_t first, int64_t end);

  const char* const op_;
  const Kind kind_;
  c10::DeviceIndex device_;
  AccessScope** outermost_ = nullptr;  // the thread's slot, if we fill it
  std::optional<c10::impl::ExcludeDispatchKeyGuard> hidden_;
  bool hides_from_profiler_ = false;
  bool is_checked_ = false;
  bool host_waits_ = false;
  bool wants_rerun_ = false;
  bool keeps_marks_ = false;
  Label label_;
  Moment moment_;  // whose tick is 0 until the first access
  std::unique_ptr<OpRecord> record_;
  std::unique_ptr<Rare> rare_;
};

// A copy of `name` that lives for ever.
const char* intern(const std::string& name);

// For work that is written in Python, where function modes would see its calls.
class NoTorchFunction {
 public:
  NoTorchFunction() { Modes::set_disabled_state(at::impl::ALL_DISABLED); }
  NoTorchFunction(const NoTorchFunction&) = delete;
  ~NoTorchFunction() { Modes::set_disabled_state(saved_); }

 private:
  using Modes = at::impl::PythonTorchFunctionTLS;
  const at::impl::TorchFunctionDisabledState saved_ = Modes::get_disabled_state();
};

// While one lives, this thread runs ops for the simulator's own ends, within a scope. They record
// no gradients, advance no generator and report nothing.
class SideRun {
 public:
  SideRun() { ++depth; }
  SideRun(const SideRun&) = delete;
  ~SideRun() { --depth; }
  static bool is_on() { return depth > 0; }

 private:
  static inline constinit thread_local int depth = 0;
  const at::AutoDispatchBelowADInplaceOrView below_autograd_;
  const NoTorchFunction no_modes_;
};

}  // namespace devcheck::sim
