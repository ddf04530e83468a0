// The one way to device bytes. Whatever reads or writes them opens a door, says what it touches,
// and closes it; memory.h gives the bytes only to the holder of one. Only a thread's outermost door
// counts, since an emulated kernel is many ops. No tracer, autocast or profiler sees behind it.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <memory>
#include <optional>

#include "sim/device/block.h"
#include "sim/device/in_flight.h"
#include "sim/device/passage.h"

namespace devcheck::sim {

class Capture;

// Called on the thread of the work, once that has been done or handed to a communicator.
using Observer = std::function<void(const Passage&)>;
// Observes for as long as the result is held.
[[nodiscard]] std::shared_ptr<const Observer> observe(Observer observer);

// Whether an observer or a capture wants passages.
bool is_anyone_recording();

// Whether this thread is within a kernel of ours, whose own ops are not the program's.
bool is_behind_door();

// By device: how often the door was opened since the last call.
std::vector<int64_t> take_passage_counts();

// For moving a backing, which would lose the writes of a kernel on another thread: runs `move`
// while no door is open. Not from behind one, and from one thread at a time.
void with_doors_shut(const std::function<void()>& move);

// Everything is declared before it is touched, except by work that opened the bytes with expose().
// While its stream is being captured, the door records the work and undoes what it writes.
class Door {
 public:
  enum class Kind {
    kWork,
    kCollective,  // it takes the bytes now, and is ordered by its flight
    kGloo,        // the same on no stream
    kLook,        // ours, with no counterpart on a GPU
  };

  // `op` must live for ever; see intern().
  Door(const char* op, c10::Device device, Kind kind = Kind::kWork);
  Door(const Door&) = delete;
  ~Door();

  // Null outside any.
  static Door* outermost();
  // The declarations of an inner door do nothing, so hot paths skip them.
  bool is_outermost() const { return outermost_ != nullptr; }
  bool wants_rerun() const { return passage_ != nullptr; }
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
  void expose(const c10::Storage& storage);

  // As a copy between GPUs does, orders the work both ways with that device's current stream.
  void reach_device(c10::DeviceIndex other);
  // The call returns only when its stream is done.
  void host_waits();

  void rerun_with(std::function<void()> work, bool opens_door = false);
  // For a capture: the state that the work is about to advance, and going back to its first draw.
  void draws_from(const std::shared_ptr<RandomState>& state);
  void rewind_draws();
  // For a collective, once it has declared its tensors.
  std::shared_ptr<InFlight> begin_flight();

  // Work that raised never gets here.
  void close();

 private:
  struct Rare;  // what most work has no need of
  Rare& rare();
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
  Door** outermost_ = nullptr;  // the thread's slot, if we fill it
  std::optional<c10::impl::ExcludeDispatchKeyGuard> hidden_;
  bool hides_from_profiler_ = false;
  bool is_checked_ = false;
  bool host_waits_ = false;
  Label label_;
  Moment moment_;  // whose tick is 0 until the first access
  std::unique_ptr<Passage> passage_;
  std::unique_ptr<Rare> rare_;
};

// A copy of `name` that lives for ever.
const char* intern(const std::string& name);

// For work behind the door that is written in Python, where function modes would see its calls.
class NoTorchFunction {
 public:
  NoTorchFunction() { Modes::set_disabled_state(at::impl::ALL_DISABLED); }
  NoTorchFunction(const NoTorchFunction&) = delete;
  ~NoTorchFunction() { Modes::set_disabled_state(saved_); }

 private:
  using Modes = at::impl::PythonTorchFunctionTLS;
  const at::impl::TorchFunctionDisabledState saved_ = Modes::get_disabled_state();
};

}  // namespace devcheck::sim
