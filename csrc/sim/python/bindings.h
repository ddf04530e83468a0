// What the files of this folder share. _devcheck/simulator/native.pyi describes the module.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "sim/core/devices.h"
#include "sim/core/reports.h"
#include "sim/origins/sites.h"

namespace devcheck::sim {

// `reports` is a `_Reports` of native.pyi.
void set_report_handler(py::object reports);
void report_host_access(const void* address);

py::object site_to_python(Site site);
py::tuple origin_to_python(Origin origin);

// `counts` is by site and one more key.
py::list counts_to_python(const auto& counts) {
  py::list rows;
  for (const auto& [key, count] : counts) {
    rows.append(py::make_tuple(site_to_python(key.first), key.second, count));
  }
  return rows;
}

inline auto as_tuples(const std::vector<ReportedOperand>& operands) {
  std::vector<std::tuple<std::string, at::Tensor, std::string, bool>> tuples;
  for (const ReportedOperand& operand : operands) {
    tuples.emplace_back(operand.name, operand.tensor, operand.role, operand.misplaced);
  }
  return tuples;
}

py::handle report_handler();

// A caller whose arguments are Python objects must hold the GIL already.
template <typename... Args>
void tell(const char* method, const Args&... arguments) {
  const py::gil_scoped_acquire gil;
  report_handler().attr(method)(arguments...);
}

template <typename... Args>
[[noreturn]] void raise_through(const char* method, const Args&... arguments) {
  tell(method, arguments...);
  TORCH_INTERNAL_ASSERT(false, "the handler of ", method, " must raise");
}

inline c10::DeviceIndex to_index(int device) {
  // Beyond the range, but still an index that no device has.
  return static_cast<c10::DeviceIndex>(std::clamp(device, -1, kMaxDevices));
}

void bind_scope(py::module_& m);
void bind_error_watch(py::module_& m);
void bind_process(py::module_& m);
void bind_backward(py::module_& m);
void bind_flaws(py::module_& m);
void bind_graphs(py::module_& m);
void bind_memory(py::module_& m);
void bind_races(py::module_& m);
void bind_shapes(py::module_& m);
void bind_timing(py::module_& m);
void bind_backend(py::module_& m);
void bind_work(py::module_& m);

}  // namespace devcheck::sim
