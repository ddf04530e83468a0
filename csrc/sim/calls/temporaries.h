// What an op's CUDA kernel allocates besides its results, which the CPU's kernel does not show us.
// The sizes follow ATen/native/cuda, and the tests hold them against the referee's.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

namespace devcheck::sim {

struct Temporaries {
  // All are held at once, beside the results.
  void add(int64_t bytes) { sizes.push_back(bytes); }
  // Takes them and gives them back, which may run out of memory.
  void count(c10::DeviceIndex device) const;

  c10::SmallVector<int64_t, 4> sizes;
  int64_t if_it_fits = 0;  // or else the kernel does without
  bool uses_blas = false;
};

using TemporariesOf = void (*)(c10::ArrayRef<c10::IValue> arguments, Temporaries& needed);
// By "aten::name.overload". Null for an op that has none worth counting.
TemporariesOf find_temporaries(const std::string& op);

// Whether cuBLAS takes this matrix, or batch of them, without a copy.
bool suits_blas(const at::Tensor& matrix);

// Where the blocks of a reduction leave their partial results. `dims` may be empty, for all.
int64_t reduction_buffer(const at::Tensor& input, c10::IntArrayRef dims, int64_t accumulator_bytes);

}  // namespace devcheck::sim
