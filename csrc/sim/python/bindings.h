// What the files of this folder share. _devcheck/simulator/native.pyi describes the module.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "sim/origins/sites.h"

namespace devcheck::sim {

// `reports` has a method for each function of support/reports.h, and `host_access`.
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

py::handle report_handler();

void bind_door(py::module_& m);
void bind_error_watch(py::module_& m);
void bind_exit_hooks(py::module_& m);
void bind_graphs(py::module_& m);
void bind_memory(py::module_& m);
void bind_races(py::module_& m);
void bind_shapes(py::module_& m);
void bind_work(py::module_& m);

}  // namespace devcheck::sim
