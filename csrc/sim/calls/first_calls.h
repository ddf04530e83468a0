// What cuBLAS and cuDNN do only once, and a capture therefore forbids unless it was warmed up.
#pragma once

#include <ATen/core/ivalue.h>

namespace devcheck::sim {

bool goes_to_cudnn(const at::Tensor& input, const at::Tensor& weight);

// Call within the op's scope. It is not `certain` for an op that only some GPUs give to cuBLAS.
void start_blas(c10::DeviceIndex device, bool is_certain);

using FirstCall = void (*)(c10::ArrayRef<c10::IValue> arguments, c10::DeviceIndex device);
// Null for most ops, and for the products that calls/temporaries.cpp knows.
FirstCall find_first_call(const std::string& op);

}  // namespace devcheck::sim
