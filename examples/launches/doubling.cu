// One correct op, and one for each fault that an audit finds in a launch.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

namespace {

enum class Fault {
  kNone,
  kNoGuard,
  kDefaultStream,
  kEmptyGrid,
  kTallGrid,
  kBigBlock,
  kSharedMemory
};

__global__ void double_kernel(const float* from, float* to, int64_t count) {
  const int64_t block = blockIdx.x + int64_t{blockIdx.y} * gridDim.x;
  if (const int64_t i = block * blockDim.x + threadIdx.x; i < count) {
    to[i] = 2 * from[i];
  }
}

template <Fault kFault>
at::Tensor doubled(const at::Tensor& given) {
  const at::Tensor x = given.contiguous();
  at::Tensor out = at::empty_like(x);
  if (x.numel() == 0 && kFault != Fault::kEmptyGrid) {
    return out;
  }
  c10::cuda::OptionalCUDAGuard guard;
  if (kFault != Fault::kNoGuard) {
    guard.set_device(x.device());
  }
  const unsigned threads = kFault == Fault::kBigBlock ? 2048 : 32;
  const auto blocks = static_cast<unsigned>((x.numel() + threads - 1) / threads);
  const dim3 grid = kFault == Fault::kTallGrid ? dim3(1, blocks) : dim3(blocks);
  const size_t shared_bytes = kFault == Fault::kSharedMemory ? 64 * 1024 : 0;
  const cudaStream_t stream =
      kFault == Fault::kDefaultStream ? nullptr : c10::cuda::getCurrentCUDAStream().stream();
  double_kernel<<<grid, threads, shared_bytes, stream>>>(
      x.const_data_ptr<float>(), out.mutable_data_ptr<float>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

template <Fault kFault>
void define(torch::Library& library, const std::string& name) {
  library.def((name + "(Tensor x) -> Tensor").c_str());
  library.impl(name.c_str(), c10::DispatchKey::CUDA, doubled<kFault>);
}

}  // namespace

TORCH_LIBRARY(doubling, m) {
  define<Fault::kNone>(m, "correct");
  define<Fault::kNoGuard>(m, "no_guard");
  define<Fault::kDefaultStream>(m, "default_stream");
  define<Fault::kEmptyGrid>(m, "empty_grid");
  define<Fault::kTallGrid>(m, "tall_grid");
  define<Fault::kBigBlock>(m, "big_block");
  define<Fault::kSharedMemory>(m, "shared_memory");
}
