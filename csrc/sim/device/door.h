// The one way to device bytes. Whatever reads or writes them opens a door, says what it touches,
// and closes it; memory.h gives the bytes only to the holder of one. Only a thread's outermost door
// counts, since an emulated kernel is many ops. No tracer, autocast or profiler sees behind it.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "sim/device/footprint.h"
#include "sim/origins/sites.h"

namespace devcheck::sim {

// One piece of work that went through the door.
struct Passage {
  std::string op;
  c10::Stream stream;
  Site site;
  Touched touched;
  std::function<void()> work;  // empty for what only allocates, shares or resizes

  // Does the work again, from and into the same memory.
  void rerun() const;
};

// Called on the thread of the work, once that has been done or handed to a communicator.
using Observer = std::function<void(const Passage&)>;
// Observes for as long as the result is held.
[[nodiscard]] std::shared_ptr<const Observer> observe(Observer observer);

// Whether this thread is within a kernel of ours, whose own ops are not the program's.
bool is_behind_door();

// By device: how often the door was opened since the last call.
std::vector<int64_t> take_passage_counts();

// For moving a backing, which would lose the writes of a kernel on another thread: runs `move`
// while no door is open. Not from behind one, and from one thread at a time.
void with_doors_shut(const std::function<void()>& move);

class Door {
 public:
  // `op` must outlive the door. With `keeps_record`, touched() works although nobody observes.
  Door(std::string_view op, c10::Device device, bool keeps_record = false);
  Door(const Door&) = delete;
  ~Door();

  // While it is false the next three calls do nothing, so hot paths skip them.
  bool wants_details() const { return passage_ != nullptr; }
  // Waits for any collective whose future has promised these bytes.
  void declare(Footprint footprint, bool is_written);
  void rerun_with(std::function<void()> work);
  // Tells the observers. Work that raised never gets here.
  void close();

  const Touched& touched() const { return passage_->touched; }

 private:
  Door** outermost_ = nullptr;  // the thread's slot, if we fill it
  std::optional<c10::impl::ExcludeDispatchKeyGuard> hidden_;
  bool hides_from_profiler_ = false;
  std::unique_ptr<Passage> passage_;
};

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
