#include <c10/util/ScopeExit.h>

#include "sim/access/backings.h"
#include "sim/bridge/bridge.h"
#include "sim/calls/views.h"
#include "sim/core/devices.h"
#include "sim/flaws/shadows.h"
#include "sim/python/bindings.h"
#include "sim/python/python_scope.h"
#include "sim/storage/pinned.h"

namespace devcheck::sim {
namespace {

// A function that any thread may copy, call and drop.
template <typename... Args>
std::function<void(Args...)> from_any_thread(py::function function) {
  const std::shared_ptr<py::function> held(
      new py::function(std::move(function)), [](py::function* released) {
        const py::gil_scoped_acquire gil;
        delete released;
      });
  return [held](Args... arguments) {
    const py::gil_scoped_acquire gil;
    (*held)(arguments...);
  };
}

at::Tensor view_through(PythonScope& self, const at::Tensor& tensor, bool is_written) {
  declare(self.opened(), tensor, is_written ? Use::kWrite : Use::kRead);
  return HostViews(self.opened()).to_host(tensor);
}

at::Tensor adopt_through(PythonScope& self, const at::Tensor& host) {
  at::Tensor tensor = HostViews(self.opened()).to_device(host, self.device);
  declare(self.opened(), tensor, Use::kWrite);
  return tensor;
}

// A whole storage as a Python buffer, for work that learns only as it runs what it touches.
struct Exposed {
  c10::Storage storage, backing;

  Exposed(AccessScope& scope, c10::Storage whole)
      : storage(std::move(whole)),
        backing(storage.device().is_cuda() ? backing_of(scope, storage) : storage) {
    scope.expose(storage);
  }
};

std::optional<Exposed> expose_at(PythonScope& self, uintptr_t address) {
  const auto* pointer = reinterpret_cast<const void*>(address);
  if (auto storage = storage_at(pointer)) {
    return Exposed(self.opened(), *std::move(storage));
  }
  if (const auto block = pinned_block_at(pointer)) {
    return Exposed(
        self.opened(),
        {c10::Storage::use_byte_size_t(), block->bytes, c10::DataPtr(block->start, c10::kCPU)});
  }
  return std::nullopt;
}

void declare_runs(
    PythonScope& self, const Exposed& exposed, const std::array<int64_t, 4>& runs, Use use,
    bool is_exact) {
  const auto [first, length, count, stride] = runs;
  const Footprint footprint{exposed.storage, first, 1, {count, length}, {stride, 1}, use, is_exact};
  if (use != Use::kRead && !self.opened().capture()) {
    const SideRun side_run;
    self.opened().keep_marks();
    note_written(footprint);
  }
  self.opened().declare(footprint);
}

void bind_exposed(py::module_& m) {
  py::class_<Exposed>(m, "Exposed", py::buffer_protocol())
      .def_buffer([](Exposed& self) {
        return py::buffer_info(
            static_cast<uint8_t*>(self.backing.mutable_data()),
            static_cast<py::ssize_t>(self.storage.nbytes()));
      })
      .def_property_readonly("address", [](const Exposed& self) {
        return reinterpret_cast<uintptr_t>(self.storage.data());
      });
}

// For tests.
struct PythonObserver final : Observer {
  std::function<void(const OpRecord&)> on_start, on_end;
  bool wants_reruns = false;

  void start(const OpRecord& record) override { on_start(record); }
  void end(const OpRecord& record) override { on_end(record); }
  bool reruns() const override { return wants_reruns; }
};

struct Observation {
  std::shared_ptr<void> held;
};

void bind_observers(py::module_& m) {
  py::class_<Footprint>(m, "Footprint")
      .def_property_readonly("storage", [](const Footprint& self) { return self.storage; })
      .def_readonly("offset", &Footprint::offset)
      .def_readonly("element_bytes", &Footprint::element_bytes)
      .def_property_readonly(
          "sizes", [](const Footprint& self) { return c10::IntArrayRef(self.sizes).vec(); })
      .def_property_readonly(
          "strides", [](const Footprint& self) { return c10::IntArrayRef(self.strides).vec(); });
  py::class_<OpRecord>(m, "OpRecord")
      .def_readonly("op", &OpRecord::op)
      .def_property_readonly("stream", [](const OpRecord& self) { return self.stream; })
      .def_property_readonly("site", [](const OpRecord& self) { return site_to_python(self.site); })
      .def_property_readonly("reads", [](const OpRecord& self) { return self.touched.reads; })
      .def_property_readonly("writes", [](const OpRecord& self) { return self.touched.writes; })
      .def("rerun", torch::wrap_pybind_function([](const OpRecord& self) { self.rerun(); }));
  py::class_<Observation>(m, "Observation")
      .def(py::init([](py::function on_start, py::function on_end, bool reruns) {
        const auto observer = std::make_shared<PythonObserver>();
        observer->on_start = from_any_thread<const OpRecord&>(std::move(on_start));
        observer->on_end = from_any_thread<const OpRecord&>(std::move(on_end));
        observer->wants_reruns = reruns;
        return Observation{observe(observer)};
      }))
      .def("end", [](Observation& self) { self.held.reset(); });
  m.def("take_op_counts", take_op_counts);
}

}  // namespace

void bind_scope(py::module_& m) {
  bind_observers(m);
  bind_exposed(m);
  py::enum_<Use>(m, "Use")
      .value("READ", Use::kRead)
      .value("WRITE", Use::kWrite)
      .value("ATOMIC", Use::kAtomic);
  py::enum_<AccessScope::Kind>(m, "ScopeKind")
      .value("WORK", AccessScope::Kind::kWork)
      .value("COLLECTIVE", AccessScope::Kind::kCollective)
      .value("GLOO", AccessScope::Kind::kGloo)
      .value("LOOK", AccessScope::Kind::kLook);
  py::class_<PythonScope>(m, "AccessScope")
      .def(
          py::init<std::string, c10::Device, AccessScope::Kind>(), py::arg(), py::arg(),
          py::arg() = AccessScope::Kind::kWork)
      .def_property_readonly(
          "wants_rerun", [](PythonScope& self) { return self.opened().wants_rerun(); })
      .def_property_readonly(
          "is_captured", [](PythonScope& self) { return self.opened().capture() != nullptr; })
      .def(
          "__enter__",
          [](PythonScope& self) -> PythonScope& {
            HANDLE_TH_ERRORS
            self.device = resolve(self.device);
            self.scope.emplace(self.op, self.device, self.kind);
            self.no_modes.emplace();
            return self;
            END_HANDLE_TH_ERRORS_PYBIND
          },
          py::return_value_policy::reference)
      .def(
          "__exit__",
          [](PythonScope& self, const py::object& error_type, const py::args&) {
            HANDLE_TH_ERRORS
            const auto leave = c10::make_scope_exit([&self] {
              self.no_modes.reset();
              self.scope.reset();
            });
            if (error_type.is_none()) {
              self.opened().close();
            }
            END_HANDLE_TH_ERRORS_PYBIND
          })
      .def("read", torch::wrap_pybind_function([](PythonScope& self, const at::Tensor& tensor) {
             return view_through(self, tensor, /*is_written=*/false);
           }))
      .def("write", torch::wrap_pybind_function([](PythonScope& self, const at::Tensor& tensor) {
             return view_through(self, tensor, /*is_written=*/true);
           }))
      .def("adopt", torch::wrap_pybind_function(adopt_through))
      .def("expose", torch::wrap_pybind_function([](PythonScope& self, const at::Tensor& tensor) {
             return Exposed(self.opened(), tensor.storage());
           }))
      .def("expose_at", torch::wrap_pybind_function(expose_at))
      .def("declare", torch::wrap_pybind_function(declare_runs))
      .def(
          "rerun_with",
          [](PythonScope& self, py::function work, bool opens_scope) {
            self.opened().rerun_with(from_any_thread<>(std::move(work)), opens_scope);
          },
          py::arg(), py::arg("opens_scope") = false);
  m.def("frozen", torch::wrap_pybind_function(frozen));
  m.def("with_work_paused", [](const py::function& move) { with_work_paused([&] { move(); }); });
  m.def("resize_storage", torch::wrap_pybind_function(resize_storage));
}

}  // namespace devcheck::sim
