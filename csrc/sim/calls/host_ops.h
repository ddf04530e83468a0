// Ops on CPU tensors alone, which matter only while pinned memory is in flight or a download is
// flawed.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/calls/rules.h"

namespace devcheck::sim {

// Asking any other tensor for its data may raise, or run the program's code.
bool is_plain_cpu(const at::Tensor& tensor);

// Has the op's calls checked against the transfers in flight. `rule` must live for ever.
void watch_on_host(const c10::OperatorHandle& op, const Rule& rule);
// Null for a composite op, and for a view.
const Rule* host_rule_of(const at::RecordFunction& call);
void check_host_op(const Rule& rule, c10::ArrayRef<c10::IValue> arguments);

}  // namespace devcheck::sim
