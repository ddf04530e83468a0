// compare on CUDA: each block reduces its share to one Summary, then one block reduces those.
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "ops/compare.h"

namespace devcheck::compare {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 8;
constexpr int kLoadBytes = 16;

template <typename T>
struct alignas(kLoadBytes) Packet {
  static constexpr int kSize = kLoadBytes / sizeof(T);
  T values[kSize];
};

// Every thread of the block must call this; all get the block's total.
__device__ Summary reduce_block(const Summary& own) {
  __shared__ Summary shared[kThreads];
  shared[threadIdx.x] = own;
  __syncthreads();
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) {
      shared[threadIdx.x].merge(shared[threadIdx.x + half]);
    }
    __syncthreads();
  }
  return shared[0];
}

// Kept out of line so that the rare mismatch does not cost the main loop registers.
template <typename T>
__device__ __noinline__ void record(
    Summary& summary, Verdict<T> verdict, const Walk& walk, int64_t position) {
  summary.add_mismatch(verdict, walk.at(position).index);
}

// The first `packets` packets are read with 16-byte loads, the remaining elements one at a time.
template <typename T>
__global__ void __launch_bounds__(kThreads) summarize(
    const __grid_constant__ Walk walk, Operand<T> actual, Operand<T> expected,
    Tolerance<T> tolerance, int64_t packets, Summary* parts) {
  constexpr int kSize = Packet<T>::kSize;
  const int64_t first = static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x;
  const int64_t stride = static_cast<int64_t>(gridDim.x) * kThreads;
  Summary summary = Summary::none();
  for (int64_t packet = first; packet < packets; packet += stride) {
    const Packet<T> a = reinterpret_cast<const Packet<T>*>(actual.data)[packet];
    const Packet<T> e = reinterpret_cast<const Packet<T>*>(expected.data)[packet];
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (const auto verdict = judge(a.values[i], e.values[i], tolerance); !verdict.close) {
        record(summary, verdict, walk, packet * kSize + i);
      }
    }
  }
  for (int64_t position = packets * kSize + first; position < walk.numel; position += stride) {
    const Offsets offsets = walk.at(position);
    const auto verdict =
        judge(actual.load(offsets.actual), expected.load(offsets.expected), tolerance);
    if (!verdict.close) {
      summary.add_mismatch(verdict, offsets.index);
    }
  }
  summary = reduce_block(summary);
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = summary;
  }
}

__global__ void __launch_bounds__(kThreads) finish(
    const Summary* parts, int count, int64_t* mismatches, double* max_abs, int64_t* max_abs_index,
    double* max_rel, int64_t* max_rel_index) {
  Summary summary = Summary::none();
  for (int part = threadIdx.x; part < count; part += kThreads) {
    summary.merge(parts[part]);
  }
  summary = reduce_block(summary);
  if (threadIdx.x == 0) {
    *mismatches = summary.mismatches;
    *max_abs = summary.absolute.value;
    *max_abs_index = summary.absolute.index;
    *max_rel = summary.relative.value;
    *max_rel_index = summary.relative.index;
  }
}

bool is_aligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kLoadBytes == 0;
}

Result compare_cuda(
    const at::Tensor& actual, const at::Tensor& expected, double rtol, double atol,
    bool equal_nan) {
  validate(actual, expected, rtol, atol);
  const c10::cuda::CUDAGuard guard(actual.device());
  const auto stream = c10::cuda::getCurrentCUDAStream();
  const Walk walk = plan_walk(actual, expected);

  // Not at::cuda::getCurrentDeviceProperties, whose header needs cuBLAS's and cuSPARSE's.
  int multiprocessors = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(
      &multiprocessors, cudaDevAttrMultiProcessorCount, actual.device().index()));
  // At least one block, so that an empty input needs no path of its own.
  const int blocks = static_cast<int>(
      std::min<int64_t>(walk.numel / kThreads + 1, multiprocessors * kBlocksPerMultiprocessor));
  const auto allocate = [&](at::IntArrayRef shape, at::ScalarType dtype) {
    return at::empty(shape, actual.options().dtype(dtype));
  };
  const at::Tensor scratch = allocate({blocks * static_cast<int64_t>(sizeof(Summary))}, at::kByte);
  auto* parts = static_cast<Summary*>(scratch.mutable_data_ptr());

  DEVCHECK_DISPATCH_COMPARE(actual.scalar_type(), [&] {
    using Element = stored_t<scalar_t>;
    const bool packed = walk.dense && is_aligned(actual) && is_aligned(expected);
    summarize<Element><<<blocks, kThreads, 0, stream>>>(
        walk, operand<Element>(actual), operand<Element>(expected),
        Tolerance<Element>(rtol, atol, equal_nan), packed ? walk.numel / Packet<Element>::kSize : 0,
        parts);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });

  Result result{
      allocate({}, at::kLong), allocate({}, at::kDouble), allocate({}, at::kLong),
      allocate({}, at::kDouble), allocate({}, at::kLong)};
  finish<<<1, kThreads, 0, stream>>>(
      parts, blocks, std::get<0>(result).mutable_data_ptr<int64_t>(),
      std::get<1>(result).mutable_data_ptr<double>(),
      std::get<2>(result).mutable_data_ptr<int64_t>(),
      std::get<3>(result).mutable_data_ptr<double>(),
      std::get<4>(result).mutable_data_ptr<int64_t>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(devcheck, CUDA, m) {
  m.impl("compare", TORCH_FN(compare_cuda));
}

}  // namespace devcheck::compare
