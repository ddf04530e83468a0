#include "sim/access/graph.h"
#include "sim/access/scope.h"
#include "sim/python/bindings.h"

namespace devcheck::sim {

void report_violation(const Violation& violation, bool is_echo) {
  const py::gil_scoped_acquire gil;
  raise_through(
      "forbidden_in_capture", static_cast<int>(violation.refusal), violation.call,
      site_to_python(violation.site), site_to_python(violation.other),
      site_to_python(violation.began), is_echo);
}

void report_freed_input(const FreedInput& input) {
  const py::gil_scoped_acquire gil;
  tell(
      "freed_graph_input", input.op, input.is_written, site_to_python(input.captured),
      site_to_python(input.freed), int{input.device}, input.bytes, origin_to_python(input.origin));
}

void bind_graphs(py::module_& m) {
  py::class_<Pool, std::shared_ptr<Pool>>(m, "Pool").def(py::init<PoolId>());
  m.def("enter_pool", [](int device, std::shared_ptr<Pool> pool) {
    enter_pool(static_cast<c10::DeviceIndex>(device), std::move(pool));
  });
  m.def("set_uploads_are_constants", [](bool on) {
    return std::exchange(uploads_are_constants, on);
  });
  m.def("uploads_are_constants", [] { return uploads_are_constants; });
  m.def("leave_pool", leave_pool);
  m.def("capture_number", [](c10::Stream stream) {
    const auto capture = capture_of(stream);
    return capture != nullptr ? capture->number : 0;
  });
  m.def("forbid_autotuning", torch::wrap_pybind_function([](const std::string& call) {
          if (const auto capture = capture_on(current_device())) {
            refuse_in_capture(capture, Refusal::kAutotuning, intern(call));
          }
        }));
  py::enum_<CaptureMode>(m, "CaptureMode")
      .value("GLOBAL", CaptureMode::kGlobal)
      .value("THREAD_LOCAL", CaptureMode::kThreadLocal)
      .value("RELAXED", CaptureMode::kRelaxed);
  py::class_<Graph>(m, "Graph")
      .def(py::init<c10::Stream, std::shared_ptr<Pool>, CaptureMode>())
      .def("end_capture", torch::wrap_pybind_function([](Graph& self) { self.end_capture(); }))
      .def("replay", torch::wrap_pybind_function([](Graph& self) { self.replay(); }))
      .def_property_readonly("is_empty", &Graph::is_empty)
      .def_property_readonly("capture_number", &Graph::capture_number);
}

}  // namespace devcheck::sim
