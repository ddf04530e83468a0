#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>

#include "sim/bridge/kernels.h"
#include "sim/device/memory.h"
#include "sim/device/runtime.h"

namespace devcheck::sim {

void self_test() {
  const auto& hooks = at::detail::getCUDAHooks();
  TORCH_CHECK(
      hooks.getCUDADeviceAllocator() == device_allocator() &&
          c10::GetAllocator(c10::kCUDA) == device_allocator(),
      "PyTorch does not use the simulator's hooks or allocator");
  if (device_count() > 0) {
    const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(device_count() - 1));
    const at::Tensor sum = at::empty({2}, at::device(device).dtype(at::kInt)).fill_(3).add(4);
    TORCH_CHECK(
        sum.device() == device && sum.cpu()[1].item().equal(7), "3 + 4 on ", device, " is not 7");
  }
}

}  // namespace devcheck::sim
