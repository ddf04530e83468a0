#pragma once

#include "sim/access/scope.h"

namespace devcheck::sim {

// A scope as a context manager, for work that is written in Python.
struct PythonScope {
  const char* op;
  c10::Device device;
  AccessScope::Kind kind;
  std::optional<AccessScope> scope;
  std::optional<NoTorchFunction> no_modes;

  PythonScope(const std::string& op, c10::Device device, AccessScope::Kind kind)
      : op(intern(op)), device(device), kind(kind) {}

  AccessScope& opened() {
    TORCH_CHECK(scope.has_value(), "the scope of ", op, " is not open");
    return *scope;
  }
};

}  // namespace devcheck::sim
