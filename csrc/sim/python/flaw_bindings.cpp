// Flaws on their way to Python, and the places where Python sees a value matter.
#include "sim/flaws/host_garbage.h"
#include "sim/flaws/host_shadows.h"
#include "sim/flaws/shadows.h"
#include "sim/numerics/variations.h"
#include "sim/python/bindings.h"

namespace devcheck::sim {
namespace {

py::tuple subject_to_python(const Subject& subject) {
  return py::make_tuple(
      reinterpret_cast<uintptr_t>(subject.address), int{subject.device},
      origin_to_python(subject.origin), subject.dtype, subject.sizes);
}

}  // namespace

void report_flaw(const Flaw& flaw, Sink sink, const at::Tensor& tensor) {
  const auto [op, site, forward_site, calls] = [&] {
    const std::lock_guard lock(fork_safe_mutex<Flaw>());
    return std::tuple(flaw.op, flaw.site, flaw.forward_site, flaw.calls);
  }();
  const py::gil_scoped_acquire gil;
  py::list stack, inputs;
  for (const Call& call : calls) {
    stack.append(site_to_python(call.place));
  }
  for (const Subject& input : flaw.inputs) {
    inputs.append(subject_to_python(input));
  }
  const Underflow& underflow = flaw.underflow;
  const py::tuple facts = py::make_tuple(
      static_cast<int>(flaw.kind), op, site_to_python(site), site_to_python(forward_site), stack,
      subject_to_python(flaw.tensor), inputs, flaw.magnitude, underflow.op,
      site_to_python(underflow.site), underflow.guard, site_to_python(flaw.host_site));
  tell("flaw", facts, sink, reinterpret_cast<uintptr_t>(tensor.storage().data()));
}

void bind_flaws(py::module_& m) {
  py::enum_<Sink>(m, "Sink")
      .value("HOST", Sink::kHost)
      .value("HOST_IN_BULK", Sink::kHostInBulk)
      .value("FILE", Sink::kFile)
      .value("PARAMETER", Sink::kParameter);
  m.def("set_checking_values", [](bool on) { return std::exchange(is_checking_values, on); });
  m.def("sign_host_garbage", sign_host_garbage);
  m.def("set_gpu_numerics", [](bool on) { return std::exchange(has_gpu_numerics, on); });
  m.def("has_gpu_numerics", [] { return has_gpu_numerics; });
  m.def("has_shadows", [] { return Shadow::live_bytes > 0; });
  m.def("note_reached", torch::wrap_pybind_function(note_reached));
  m.def("note_saved", torch::wrap_pybind_function([](const c10::Storage& storage) {
          if (const at::Tensor whole = marked_whole(storage); whole.defined()) {
            note_reached(whole, Sink::kFile);
          }
        }));
  m.def("checksum", [](const at::Tensor& host) {
    const std::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
    return std::hash<std::string_view>()(bytes);
  });
  m.def("restart_value_checks", [] {
    forget_reported_flaws();
    restart_orders();
  });
}

}  // namespace devcheck::sim
