#pragma once

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

namespace devcheck::sim {

void bind_distributed(py::module_& m);

}  // namespace devcheck::sim
