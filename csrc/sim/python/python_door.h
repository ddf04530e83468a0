#pragma once

#include "sim/device/door.h"

namespace devcheck::sim {

// A door as a context manager, for work that is written in Python.
struct PythonDoor {
  const char* op;
  c10::Device device;
  Door::Kind kind;
  std::optional<Door> door;
  std::optional<NoTorchFunction> no_modes;

  PythonDoor(const std::string& op, c10::Device device, Door::Kind kind)
      : op(intern(op)), device(device), kind(kind) {}

  Door& opened() {
    TORCH_CHECK(door.has_value(), "the door of ", op, " is not open");
    return *door;
  }
};

}  // namespace devcheck::sim
