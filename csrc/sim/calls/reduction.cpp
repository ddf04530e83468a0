// How CUDA spreads a reduction over threads and blocks, as far as that decides its buffer's size.
#include <bit>

#include "sim/calls/temporaries.h"
#include "sim/core/gpu.h"

namespace devcheck::sim {
namespace {

constexpr int64_t kWarp = 32, kBlockThreads = 512;
constexpr int64_t kFewestPerThread = 16, kMostPerThread = 256;

int64_t parts_of(int64_t whole, int64_t part) {
  return (whole + part - 1) / part;
}

int64_t power_of_two_within(int64_t size, int64_t most) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(size, 1, most)));
}

struct Reduction {
  int64_t inputs = 1, outputs = 1;  // the inputs of each output
  bool is_along_memory = true;
  int64_t vector = 1;  // how many neighbours in memory a thread reads at once
};

Reduction describe_reduction(const at::Tensor& input, c10::IntArrayRef dims) {
  Reduction found;
  std::array<int64_t, 2> least_strides{INT64_MAX, INT64_MAX};  // of kept, and of reduced
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    const bool is_reduced = dims.empty() || std::ranges::count(dims, dim) > 0 ||
                            std::ranges::count(dims, dim - input.dim()) > 0;
    (is_reduced ? found.inputs : found.outputs) *= input.size(dim);
    if (input.size(dim) > 1) {
      least_strides[is_reduced] = std::min(least_strides[is_reduced], input.stride(dim));
    }
  }
  found.is_along_memory = least_strides[1] < least_strides[0];
  if (least_strides[found.is_along_memory] == 1) {
    found.vector =
        found.is_along_memory ? (found.inputs >= 128 ? 4 : 1) : std::gcd(found.outputs, int64_t{4});
  }
  return found;
}

}  // namespace

int64_t reduction_buffer(
    const at::Tensor& input, c10::IntArrayRef dims, int64_t accumulator_bytes) {
  const auto [inputs, outputs, is_along_memory, vector] = describe_reduction(input, dims);
  if (inputs < kMostPerThread || outputs == 0) {
    return 0;
  }
  const int64_t outputs_each = is_along_memory ? 1 : vector, threads = kBlockThreads / outputs_each;
  const int64_t widest =
      power_of_two_within((is_along_memory ? inputs : outputs) / vector, threads);
  const int64_t height =
      power_of_two_within(is_along_memory ? outputs : inputs, threads / std::min(widest, kWarp));
  const int64_t width = std::min(widest, threads / height);
  const int64_t per_thread = parts_of(inputs, height * (is_along_memory ? width : 1));
  const int64_t blocks = parts_of(outputs / outputs_each, is_along_memory ? 1 : width);
  const int64_t resident = gpu().multiprocessors() * (gpu().threads_each() / (width * height));
  if (per_thread < kMostPerThread || blocks > resident) {
    return 0;
  }
  const int64_t sharers = std::clamp(
      parts_of(resident, blocks), parts_of(per_thread, kMostPerThread),
      parts_of(per_thread, kFewestPerThread));
  const int64_t slots = outputs * sharers * (is_along_memory ? 1 : width * outputs_each);
  return sharers > 1 ? slots * accumulator_bytes : 0;
}

}  // namespace devcheck::sim
