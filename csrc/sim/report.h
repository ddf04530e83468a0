// The way from the native code to Python's findings.
#pragma once

#include <ATen/core/TensorBase.h>

#include <optional>
#include <string>
#include <vector>

namespace devcheck::sim {

struct ReportedOperand {
  std::string name;
  at::TensorBase tensor;
  std::string role;
  bool misplaced;
};

// Raises the error that Python builds for it. If Python returns instead, the program carries on,
// for a placement error on the returned device. Takes the GIL, so no lock may be held.
std::optional<c10::Device> report(
    const char* kind, const std::string& op, const std::string& detail = "",
    const std::vector<ReportedOperand>& operands = {});

[[noreturn]] inline void not_simulated(const std::string& op, const std::string& feature) {
  report("not-simulated", op, feature);
  TORCH_CHECK_NOT_IMPLEMENTED(false, feature, " is not simulated");
}

}  // namespace devcheck::sim
