// Enough of CUDA C++ to compile our own kernels' source for the host. A block's threads are fibers
// that take turns, and __syncthreads() hands on the turn. Blocks run one after another.
#pragma once

#include <c10/core/Device.h>
#include <ucontext.h>

#include <functional>
#include <vector>

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#define C10_CUDA_CHECK(call) (call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK()

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, gridDim;

// Few, so that small inputs already make each thread loop.
inline constexpr int cudaDevAttrMultiProcessorCount = 2;
inline void cudaDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  *value = attribute;
}

namespace c10::cuda {
struct CUDAGuard {
  explicit CUDAGuard(Device) {}
};
inline int getCurrentCUDAStream() {
  return 0;
}
}  // namespace c10::cuda

namespace host_cuda {

struct Fiber {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(1 << 16);
  bool has_ended;
};
inline std::vector<Fiber> fibers(1024);
inline ucontext_t scheduler;
inline std::function<void()> body;

inline void run_block(unsigned threads) {
  for (unsigned i = 0; i < threads; ++i) {
    Fiber& fiber = fibers.at(i);
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    fiber.context.uc_link = &scheduler;
    fiber.has_ended = false;
    makecontext(&fiber.context, [] { body(), fibers[threadIdx.x].has_ended = true; }, 0);
  }
  for (unsigned ended = 0; ended < threads;) {
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
      swapcontext(&scheduler, &fibers[threadIdx.x].context);
      ended += fibers[threadIdx.x].has_ended;
    }
    TORCH_CHECK(ended == 0 || ended == threads, "only some threads of a block reached a barrier");
  }
}

// What `kernel<<<blocks, threads, 0, stream>>>` is rewritten to.
template <typename Kernel>
auto launch(Kernel kernel, unsigned blocks, unsigned threads, int /*shared*/, int /*stream*/) {
  return [=](const auto&... arguments) {
    TORCH_CHECK(blocks > 0, "the grid is empty");
    body = [&] { kernel(arguments...); };
    gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
      run_block(threads);
    }
  };
}

}  // namespace host_cuda

inline void __syncthreads() {
  swapcontext(&host_cuda::fibers[threadIdx.x].context, &host_cuda::scheduler);
}
