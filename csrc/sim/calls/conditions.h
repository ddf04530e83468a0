// The conditions of verdict_overrides.tsv that depend on an argument's value or size.
#pragma once

#include <ATen/core/ivalue.h>

#include <string_view>

namespace devcheck::sim {

// A real number that the host hands to the kernel.
std::optional<double> host_number(const c10::IValue& value);

// Whether it holds for the argument at `position`, in a call that computes in `dtype`.
using Condition = bool (*)(c10::ArrayRef<c10::IValue> arguments, size_t position, c10::ScalarType);

// Null for a word that names none.
Condition find_condition(std::string_view word);

}  // namespace devcheck::sim
