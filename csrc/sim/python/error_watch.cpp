// Seeing the exceptions that pass none of our Python. Hooks such as sys.excepthook are the
// program's to replace, and nothing at all runs when it catches an error that PyTorch raised.
#include <c10/util/FunctionRef.h>

#include <cstring>

#include "sim/python/bindings.h"

namespace devcheck::sim {
namespace {

// Never released, like the types that they serve.
struct Watch {
  py::handle on_unhandled;
  py::handle on_seen;
  py::handle mark;                // an attribute that says that Python knows the exception
  std::vector<py::handle> words;  // one of which a device error's message has
  bool is_on = false;
};
Watch& watch = *new Watch;
thread_local bool is_telling = false;

PyTypeObject* base_exception() {
  return reinterpret_cast<PyTypeObject*>(PyExc_BaseException);
}

// Leaves the thread's pending exception as it was, and lets none of its own out.
void call_aside(c10::function_ref<void()> call) {
  const py::error_scope pending;
  is_telling = true;
  try {
    call();
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("devcheck's look at an exception");
  }
  is_telling = false;
}

bool may_be_a_device_error(PyObject* object) {
  const auto* error = reinterpret_cast<PyBaseExceptionObject*>(object);
  if (!watch.is_on || error->traceback == nullptr || error->args == nullptr ||
      PyTuple_GET_SIZE(error->args) == 0 || !PyUnicode_Check(PyTuple_GET_ITEM(error->args, 0))) {
    return false;
  }
  const auto is_in_message = [error](py::handle word) {
    return PyUnicode_Contains(PyTuple_GET_ITEM(error->args, 0), word.ptr()) == 1;
  };
  return std::ranges::any_of(watch.words, is_in_message) && !is_telling &&
         (error->dict == nullptr || PyDict_GetItem(error->dict, watch.mark.ptr()) == nullptr);
}

void tell_of(PyObject* error) {
  if (may_be_a_device_error(error)) {
    call_aside([error] { watch.on_seen(py::handle(error)); });
  }
}

PyObject* tell_and_format(PyObject* error) {
  tell_of(error);
  return base_exception()->tp_str(error);
}

// The collector calls a finalizer before it clears anything. For an exception that dies outside a
// cycle, the deallocator must, which BaseException's does not.
void finalize_and_free(PyObject* error) {
  PyObject_GC_UnTrack(error);
  // Python's guard against deep chains, which holds only for the outermost deallocator.
  Py_TRASHCAN_BEGIN(error, finalize_and_free);
  PyObject_GC_Track(error);
  if (Py_TYPE(error)->tp_dealloc != finalize_and_free ||
      PyObject_CallFinalizerFromDealloc(error) == 0) {
    base_exception()->tp_dealloc(error);
  }
  Py_TRASHCAN_END
}

// Python raises these events before it calls whichever hook the program has set.
int on_audit_event(const char* event, PyObject* arguments, void* /*data*/) {
  const bool is_fatal = std::strcmp(event, "sys.excepthook") == 0;
  if ((is_fatal || std::strcmp(event, "sys.unraisablehook") == 0) && !is_telling) {
    call_aside([&] {
      const auto given = py::reinterpret_borrow<py::tuple>(arguments);
      watch.on_unhandled(is_fatal ? py::object(given[2]) : py::object(given[1].attr("exc_value")));
    });
  }
  return 0;
}

}  // namespace

void bind_error_watch(py::module_& m) {
  m.def(
      "watch_errors", [](const std::vector<py::type>& types, std::vector<py::str> words,
                         py::str mark, py::function on_seen, py::function on_unhandled) {
        watch = {on_unhandled.release(), on_seen.release(), mark.release(), {}, true};
        for (py::str& word : words) {
          watch.words.push_back(word.release());
        }
        for (const py::type& each : types) {
          auto* type = reinterpret_cast<PyTypeObject*>(each.ptr());
          if (type->tp_str == base_exception()->tp_str) {
            type->tp_str = tell_and_format;
          }
          if (type->tp_finalize == nullptr) {
            type->tp_finalize = tell_of;
          }
          if (type->tp_dealloc == base_exception()->tp_dealloc) {
            type->tp_dealloc = finalize_and_free;
          }
        }
        PySys_AddAuditHook(on_audit_event, nullptr);
      });
  m.def("stop_watching_caught_errors", [] { watch.is_on = false; });
}

}  // namespace devcheck::sim
