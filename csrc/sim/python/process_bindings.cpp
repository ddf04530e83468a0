// Signals and the exit, where Python can no longer run.
#include <cstring>
#include <thread>

#include "sim/platform/process.h"
#include "sim/python/bindings.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

constexpr unsigned kSecondsToReport = 30;

void report_if_on_device(const void* address) {
  if (!is_device_address(address)) {
    return;
  }
  // Of the threads in a parallel loop, the one that Python called knows the line.
  static std::atomic<bool> is_reporting{false};
  for (bool waits = !is_python_thread(); waits || is_reporting.exchange(true); waits = false) {
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
  // Reporting runs Python, which is not safe in a handler. The fault is synchronous, so it
  // usually works.
  platform::die_after(kSecondsToReport);
  report_host_access(address);
}

// With no frame left, it is the interpreter that asks, and it is about to exit with the answer.
PyObject* get_and_note_exit_code(PyObject* system_exit, PyObject* name) {
  PyObject* value = PyObject_GenericGetAttr(system_exit, name);
  if (value != nullptr && PyEval_GetFrame() == nullptr &&
      PyUnicode_CompareWithASCIIString(name, "code") == 0) {
    int overflow = 0;
    platform::note_exit_status(
        PyLong_Check(value) ? static_cast<int>(PyLong_AsLongAndOverflow(value, &overflow))
                            : value != Py_None);
  }
  return value;
}

int note_uncaught_error(const char* event, PyObject* /*arguments*/, void* /*data*/) {
  if (std::strcmp(event, "sys.excepthook") == 0 && PyEval_GetFrame() == nullptr) {
    platform::note_exit_status(1);
  }
  return 0;
}

void watch_exit_status() {
  if (!platform::kKnowsExitStatus) {
    reinterpret_cast<PyTypeObject*>(PyExc_SystemExit)->tp_getattro = get_and_note_exit_code;
    PySys_AddAuditHook(note_uncaught_error, nullptr);
  }
}

}  // namespace

void bind_process(py::module_& m) {
  m.def("watch_exit_status", watch_exit_status);
  m.def("catch_host_access", [] { platform::catch_faults(report_if_on_device); });
  m.def("stop_catching_host_access", platform::stop_catching_faults);
  m.def("watch_for_interruption", platform::watch_for_interruption);
  m.def("was_interrupted", platform::was_interrupted);
  m.def("log_if_exit_fails", platform::append_if_exit_fails);
  m.def("fail_at_exit", platform::fail_at_exit);
  m.def("hand_over_on_termination", platform::set_watchdog);
  m.def("hand_over", platform::hand_over);
}

}  // namespace devcheck::sim
