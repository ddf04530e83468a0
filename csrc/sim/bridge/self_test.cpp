#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>

#include "sim/bridge/kernels.h"
#include "sim/core/devices.h"
#include "sim/core/registration.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {

void self_test() {
  const auto& hooks = at::detail::getCUDAHooks();
  TORCH_CHECK(
      hooks.getCUDADeviceAllocator() == device_allocator() &&
          c10::GetAllocator(c10::kCUDA) == device_allocator(),
      "PyTorch does not use the simulator's hooks or allocator");
  // Asked first, since on a CUDA wheel a real kernel's launch would end the process.
  TORCH_CHECK(
      find_op("aten::fill_.Scalar").value().dumpState().find(kRegistrar) != std::string::npos,
      "the simulator's kernels are not in PyTorch's dispatcher");
  if (device_count() > 0) {
    const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(device_count() - 1));
    const at::Tensor sum = at::empty({2}, at::device(device).dtype(at::kInt)).fill_(3).add(4);
    TORCH_CHECK(
        sum.device() == device && sum.cpu()[1].item().equal(7), "3 + 4 on ", device, " is not 7");
  }
}

}  // namespace devcheck::sim
