#pragma once

#include "sim/device/door.h"

namespace devcheck::sim {

// A door as a context manager, for work that is written in Python.
struct PythonDoor {
  std::string op;
  c10::Device device;
  std::optional<Door> door;
  std::optional<NoTorchFunction> no_modes;

  PythonDoor(std::string op, c10::Device device) : op(std::move(op)), device(device) {}

  Door& opened() {
    TORCH_CHECK(door.has_value(), "the door of ", op, " is not open");
    return *door;
  }
};

}  // namespace devcheck::sim
