// Kernel launches as the CUDA runtime's C interface takes them, and what a GPU refuses of one.
// No torch here, and no CUDA headers, which a CPU wheel lacks.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "sim/core/fork_safe.h"
#include "sim/platform/libraries.h"

namespace devcheck::sim {

using platform::address_of;

// The values of cudaError_t that we return.
enum CudaError : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidConfiguration = 9,
  kInvalidDevice = 101
};

struct Dim3 {
  uint32_t x, y, z;

  uint64_t count() const { return uint64_t{x} * y * z; }
  std::string text() const {
    return "(" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + ")";
  }
};

struct PointerAttributes {
  int type;  // unregistered, pinned or on a device
  int device;
  void* device_pointer;
  void* host_pointer;
};

// The leading fields of cudaLaunchConfig_t.
struct Launch {
  Dim3 grid;
  Dim3 block;
  size_t shared_bytes;
  uintptr_t stream;
};

struct KernelCall {
  const void* kernel;  // the host function that stands for it
  void** arguments;
};

struct LaunchVerdict {
  CudaError error = kSuccess;
  std::string reason;
};

// The functions through which kernels are launched. `Runtime` has two static functions:
// `void launched(const Launch&, const LaunchVerdict&, const KernelCall&)` and
// `size_t shared_memory_optin()`.
template <typename Runtime>
class Launcher {
 public:
  static inline thread_local CudaError last_error = kSuccess;

  static CudaError fail(CudaError error) { return last_error = error; }

  static void* find(std::string_view symbol) {
    static const auto& functions = *new std::map<std::string_view, void*>{
        {"cudaGetLastError", address_of(+[] { return std::exchange(last_error, kSuccess); })},
        {"cudaPeekAtLastError", address_of(+[] { return last_error; })},
        {"__cudaPushCallConfiguration", address_of(push)},
        {"__cudaPopCallConfiguration", address_of(pop)},
        {"__cudaGetKernel", address_of(get_kernel)},
        {"__cudaLaunchKernel", address_of(launch)},
        {"cudaLaunchKernel", address_of(launch)},
        {"cudaLaunchCooperativeKernel", address_of(launch)},
        {"cudaLaunchKernelExC", address_of(launch_with)},
        {"cudaFuncSetAttribute", address_of(set_attribute)},
        {"cudaFuncGetAttributes", address_of(get_attributes)},
        {"cudaOccupancyMaxActiveBlocksPerMultiprocessor", address_of(occupancy)},
        {"cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", address_of(occupancy)}};
    const auto found = functions.find(symbol);
    return found != functions.end() ? found->second : nullptr;
  }

 private:
  static constexpr uint32_t kThreadsPerBlock = 1024, kBlockDepth = 64, kGridHeight = 65535;
  static constexpr size_t kSharedWithoutOptIn = 48 * 1024;

  struct OptIns {
    std::map<const void*, size_t> by_kernel;
  };
  static inline thread_local std::vector<Launch> configured;  // a launch's arguments may launch

  static CudaError push(Dim3 grid, Dim3 block, size_t shared_bytes, uintptr_t stream) {
    configured.push_back({grid, block, shared_bytes, stream});
    return kSuccess;
  }

  static CudaError pop(Dim3* grid, Dim3* block, size_t* shared_bytes, uintptr_t* stream) {
    const Launch top = configured.back();
    configured.pop_back();
    std::tie(*grid, *block, *shared_bytes, *stream) =
        std::tie(top.grid, top.block, top.shared_bytes, top.stream);
    return kSuccess;
  }

  static CudaError get_kernel(const void** handle, const void* kernel) {
    *handle = kernel;
    return kSuccess;
  }

  static size_t shared_memory_allowed(const void* kernel) {
    const Locked<OptIns> opt_ins;
    return opt_ins->by_kernel.try_emplace(kernel, kSharedWithoutOptIn).first->second;
  }

  static LaunchVerdict judge(const void* kernel, const Launch& launch) {
    const auto &grid = launch.grid, &block = launch.block;
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
      return {kInvalidConfiguration, "the grid " + grid.text() + " is empty"};
    }
    if (grid.x > INT32_MAX || grid.y > kGridHeight || grid.z > kGridHeight) {
      return {kInvalidConfiguration, "the grid " + grid.text() + " exceeds (2^31-1, 65535, 65535)"};
    }
    if (block.count() == 0 || block.count() > kThreadsPerBlock || block.z > kBlockDepth) {
      return {
          kInvalidConfiguration,
          "the block " + block.text() + " is not of 1 to 1024 threads, at most 64 deep"};
    }
    if (const size_t allowed = shared_memory_allowed(kernel); launch.shared_bytes > allowed) {
      return {
          kInvalidValue, "it asks for " + std::to_string(launch.shared_bytes) +
                             " bytes of shared memory, and may have " + std::to_string(allowed)};
    }
    return {};
  }

  static CudaError launch_with(const Launch* launch, const void* kernel, void** arguments) {
    const LaunchVerdict verdict = judge(kernel, *launch);
    Runtime::launched(*launch, verdict, {kernel, arguments});
    return verdict.error == kSuccess ? kSuccess : fail(verdict.error);
  }

  static CudaError launch(
      const void* kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared_bytes,
      uintptr_t stream) {
    const Launch whole{grid, block, shared_bytes, stream};
    return launch_with(&whole, kernel, arguments);
  }

  static CudaError set_attribute(const void* kernel, int attribute, int value) {
    constexpr int kMaxDynamicSharedMemorySize = 8;
    if (attribute == kMaxDynamicSharedMemorySize) {
      if (static_cast<size_t>(value) > Runtime::shared_memory_optin()) {
        return fail(kInvalidValue);
      }
      Locked<OptIns>()->by_kernel[kernel] = static_cast<size_t>(value);
    }
    return kSuccess;
  }

  // The leading fields of cudaFuncAttributes. The true ones are in the compiled kernel, which we
  // do not read, so these are a small kernel's.
  struct Attributes {
    size_t static_shared_bytes = 0, constant_bytes = 0, local_bytes = 0;
    int threads_per_block = kThreadsPerBlock, registers = 32, ptx_version = 80, binary_version = 80;
    int cache_mode = 0, dynamic_shared_bytes = kSharedWithoutOptIn;
  };

  static CudaError get_attributes(Attributes* attributes) {
    *attributes = {};
    return kSuccess;
  }

  static CudaError occupancy(int* blocks) {
    *blocks = 1;
    return kSuccess;
  }
};

}  // namespace devcheck::sim
