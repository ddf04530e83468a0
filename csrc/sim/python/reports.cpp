#include "sim/core/reports.h"

#include "sim/platform/process.h"
#include "sim/python/bindings.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

// Never released: Python may be gone before static destructors run.
py::handle handler;
platform::ThreadId main_thread = 0;

}  // namespace

void set_report_handler(py::object reports) {
  handler = reports.release();
  main_thread = py::module_::import("threading")
                    .attr("main_thread")()
                    .attr("ident")
                    .cast<platform::ThreadId>();
  platform::reset_after_fork([] { main_thread = platform::this_thread(); });
}

py::handle report_handler() {
  return handler;
}

c10::Device report_misplaced(const std::string& op, const std::vector<ReportedOperand>& operands) {
  const py::gil_scoped_acquire gil;
  return handler.attr("misplaced")(op, as_tuples(operands)).cast<c10::Device>();
}

void report_wrong_generator(const std::string& op, c10::DeviceType given) {
  tell("wrong_generator", op, c10::DeviceTypeName(given, /*lower_case=*/true));
}

void report_unverified_kernel(const std::string& op) {
  tell("unverified_kernel", op);
}

void report_unverified_placement(const std::string& op) {
  tell("unverified_placement", op);
}

void report_missing_kernel(const std::string& op, c10::DispatchKey key) {
  raise_through("missing_kernel", op, std::string(c10::toString(key)));
}

void report_nondeterministic(const std::string& op, const std::string& kernel) {
  tell("nondeterministic", op, kernel);
}

void report_made_up_value(const std::string& op) {
  tell("made_up_value", op);
}

void report_made_up_size(const std::string& op, int64_t selected, int64_t elements) {
  tell("made_up_size", op, selected, elements);
}

void report_failed_check(
    const std::string& op, const c10::Error& error, const std::vector<ReportedOperand>& operands) {
  const bool is_index_error = dynamic_cast<const c10::IndexError*>(&error) != nullptr;
  tell("failed_check", op, is_index_error, error.msg(), as_tuples(operands));
}

void report_refused_dtypes(
    const std::string& op, const std::string& exception, const std::string& words,
    const std::vector<ReportedOperand>& operands) {
  raise_through("refused_dtypes", op, exception, words, as_tuples(operands));
}

void report_refusal(
    const std::string& op, const std::string& words, const std::string& problem,
    const std::string& hint) {
  raise_through("refusal", op, words, problem, hint);
}

void report_fatally_not_simulated(const std::string& feature) {
  raise_through("fatally_not_simulated", feature);
}

std::string ask_device_properties() {
  const py::gil_scoped_acquire gil;
  return handler.attr("device_properties")().cast<std::string>();
}

void report_forbidden_wait(const std::string& op) {
  raise_through("forbidden_wait", op);
}

void report_not_simulated(const std::string& op, const std::string& feature) {
  raise_through("not_simulated", op, feature);
}

void report_host_access(const void* address) {
  const auto allocation = allocation_at(address).value_or(Allocation{-1, 0, {}});
  const py::gil_scoped_acquire gil;
  try {
    tell(
        "host_access", int{allocation.device}, allocation.bytes,
        origin_to_python(allocation.origin));
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("reporting a host access");
  }
}

void block_until(c10::function_ref<bool(std::chrono::milliseconds)> wait_up_to) {
  std::optional<py::gil_scoped_release> released;
  if (PyGILState_Check() != 0) {
    released.emplace();
  }
  while (!wait_up_to(std::chrono::milliseconds(100))) {
    if (platform::this_thread() == main_thread) {  // only the main thread runs signal handlers
      const py::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) {
        throw py::error_already_set();
      }
    }
  }
}

void discard_python_error() {
  const py::gil_scoped_acquire gil;
  PyErr_Clear();
}

void rethrow_if_interrupted() {
  const py::gil_scoped_acquire gil;
  try {
    throw;
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) {
      throw;
    }
  } catch (const std::exception&) {
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0) {
      throw;
    }
  }
  PyErr_Clear();
}

}  // namespace devcheck::sim
