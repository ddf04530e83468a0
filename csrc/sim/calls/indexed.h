// Which elements an indexed op really touches, for the race detector.
#pragma once

#include "sim/access/scope.h"
#include "sim/calls/rules.h"

namespace devcheck::sim {

// For the op's first argument, once its indices are declared. Null where that is unknown: there are
// too many indices, or they are made up or out of range.
std::shared_ptr<const Pieces> indexed_pieces(
    const AccessScope& scope, const Rule& rule, c10::ArrayRef<c10::IValue> arguments);

}  // namespace devcheck::sim
