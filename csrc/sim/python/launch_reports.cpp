// Reports about other libraries' compiled kernels.
#include "sim/bridge/host_code.h"
#include "sim/python/bindings.h"
#include "sim/runtime/skipped_launch.h"

namespace devcheck::sim {

void report_launch_faults(const LaunchFaults& faults) {
  const py::gil_scoped_acquire gil;
  py::list misplaced;
  for (const auto& [position, address, allocation] : faults.misplaced) {
    const Allocation held = allocation.value_or(Allocation{-1, 0, {}});
    misplaced.append(
        py::make_tuple(
            position, address, int{held.device}, held.bytes, origin_to_python(held.origin)));
  }
  tell(
      "launch_faults", faults.kernel, faults.caller.library, faults.caller.can_catch, faults.device,
      faults.refusal, misplaced, faults.wrong_stream);
}

void report_skipped_kernel(const std::string& kernel, const std::string& library) {
  tell("skipped_kernel", kernel, library);
}

void report_refused_by_library(
    const std::string& op, const std::string& words, const std::vector<ReportedOperand>& operands) {
  tell("refused_by_library", op, words, as_tuples(operands));
}

}  // namespace devcheck::sim
