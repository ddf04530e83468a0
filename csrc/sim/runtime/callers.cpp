#include "sim/runtime/callers.h"

#include "sim/core/reports.h"
#include "sim/platform/libraries.h"

namespace devcheck::sim {

bool is_torch_library(std::string_view name) {
  return name.starts_with("libc10") || name.starts_with("libtorch_") || name == "libtorch.so";
}

Caller find_caller() {
  const std::vector<platform::NativeFrame> frames = platform::native_stack();
  const auto caller = std::ranges::find_if(frames, [](const platform::NativeFrame& it) {
    const std::string_view name = it.library;
    return !(
        it.is_ours || it.is_pythons || is_torch_library(name) || name.empty() ||
        name.starts_with("libc.so") || name.starts_with("libffi") || name.starts_with("_ctypes"));
  });
  // A frame of C's would let an exception into the interpreter.
  const auto outermost = frames.rbegin() + 1;
  return {
      caller == frames.end() ? "" : caller->library,
      is_probing || (frames.size() > 1 && frames.back().is_pythons && outermost->has_handlers &&
                     !outermost->is_ours)};
}

void refuse_callers(const std::string& work) {
  if (is_probing) {
    throw ReachedLaunch{};
  }
  const Caller caller = find_caller();
  const std::string feature = caller.library.empty() ? work : work + " by " + caller.library;
  if (caller.can_catch) {
    report_not_simulated("", feature);
  }
  report_fatally_not_simulated(feature);
}

}  // namespace devcheck::sim
