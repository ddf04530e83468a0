#include "sim/runtime/callers.h"

#include <dlfcn.h>
#include <unwind.h>

#include "sim/support/reports.h"

namespace devcheck::sim {
namespace {

Dl_info library_at(const void* address) {
  Dl_info library{};
  dladdr(address, &library);
  return library;
}

// The native frames between us and the interpreter.
struct Callers {
  const void* ours = library_at(reinterpret_cast<void*>(&refuse_callers)).dli_fbase;
  const void* python = library_at(dlsym(RTLD_DEFAULT, "PyEval_EvalCode")).dli_fbase;
  std::string library;
  bool outermost_handles = false;
  bool reached_python = false;
};

_Unwind_Reason_Code visit(_Unwind_Context* frame, void* state) {
  Callers& callers = *static_cast<Callers*>(state);
  const Dl_info library = library_at(reinterpret_cast<void*>(_Unwind_GetIP(frame) - 1));
  if (library.dli_fbase == callers.python) {
    callers.reached_python = true;
    return _URC_END_OF_STACK;
  }
  const std::string_view path = library.dli_fname != nullptr ? library.dli_fname : "";
  const std::string_view name = path.substr(path.rfind('/') + 1);
  const bool is_plumbing = library.dli_fbase == callers.ours || is_torch_library(name) ||
                           name.starts_with("libc.so") || name.starts_with("libffi") ||
                           name.starts_with("_ctypes");
  if (callers.library.empty() && !is_plumbing) {
    callers.library = name;
  }
  // A frame with no table of handlers is C's, and would let an exception into the interpreter.
  callers.outermost_handles =
      library.dli_fbase != callers.ours && _Unwind_GetLanguageSpecificData(frame) != nullptr;
  return _URC_NO_REASON;
}

}  // namespace

bool is_torch_library(std::string_view name) {
  return name.starts_with("libc10") || name.starts_with("libtorch_") || name == "libtorch.so";
}

void refuse_callers(const std::string& work) {
  Callers callers;
  _Unwind_Backtrace(visit, &callers);
  const std::string feature = callers.library.empty() ? work : work + " by " + callers.library;
  if (callers.reached_python && callers.outermost_handles) {
    report_not_simulated("", feature);
  }
  report_fatally_not_simulated(feature);
}

}  // namespace devcheck::sim
