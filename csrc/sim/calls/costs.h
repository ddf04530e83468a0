// --time-report: what a call costs. Python's model is asked once for each kind of call.
#pragma once

#include <ATen/core/Tensor.h>

#include "sim/calls/rules.h"
#include "sim/timing/schedule.h"

namespace devcheck::sim {

// Make it before the kernel, which uses the arguments up.
class CostOfCall {
 public:
  CostOfCall(const Rule& rule, c10::ArrayRef<c10::IValue> arguments);
  Cost given(c10::ArrayRef<c10::IValue> results);

 private:
  const Rule& rule_;
  std::string key_;
  std::optional<Cost> known_;
  std::vector<c10::IValue> arguments_;  // only if it is not known
};

// python/timing_bindings.cpp has these.
Cost ask_for_cost(
    const Rule& rule, c10::ArrayRef<c10::IValue> arguments, c10::ArrayRef<c10::IValue> results);
void note_upload(const at::Tensor& host);

}  // namespace devcheck::sim
