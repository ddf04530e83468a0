// Where a GPU computes in fewer bits than the CPU.
#pragma once

#include "sim/numerics/variations.h"

namespace devcheck::sim {

// Its two factors are the arguments from `first` on.
void multiply_as_on_gpu(VariedCall& call, size_t first);
// The first `tensors` arguments end with the input and the weight.
void round_for_cudnn(VariedCall& call, size_t tensors);
void scan_as_on_gpu(VariedCall& call, bool multiplies);

}  // namespace devcheck::sim
