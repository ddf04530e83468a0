// The kernels that the simulator registers.
#pragma once

#include <string>
#include <vector>

#include "sim/calls/rules.h"

namespace devcheck::sim {

// Takes over one ATen op on one key of the CUDA family. rules.tsv defines the actions.
// An op that this torch lacks is skipped.
void take_over(
    const std::string& name, const std::string& key_name, const std::string& action_name,
    const RuleSpec& spec);

// Every op outside ATen gets a kernel that decides, call by call, what can run it.
void watch_custom_ops(bool torch_has_cuda);
// The dispatcher forbids registering from its listener, so new ops wait for this call.
void intercept_new_ops();
// For audits: lets custom ops reach their real CUDA kernels.
void set_auditing(bool enabled);

// For --keep-going: lets a refused call to one of these ops be retried above autograd.
void offer_retries(const std::vector<std::string>& names);

// Runs an op through the whole stack, and raises unless everything took effect.
void self_test();

}  // namespace devcheck::sim
