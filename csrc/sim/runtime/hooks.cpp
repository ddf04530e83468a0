#include "sim/runtime/hooks.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/MPSHooksInterface.h>

#include <new>

#include "sim/access/generator.h"
#include "sim/access/syncs.h"
#include "sim/core/devices.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/pinned.h"

namespace devcheck::sim {
namespace {

// cuDNN stays absent, which steers composite ops to kernels that the CPU has too.
struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  bool hasCUDA() const override { return isAvailable(); }
  bool hasCUDART() const override { return true; }
  bool hasMAGMA() const override { return true; }
  bool hasCuSOLVER() const override { return true; }
  bool hasCuBLASLt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return !in_bad_fork(); }
  long versionCUDART() const override { return 13000; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
  std::string showConfig() const override { return "  - CUDA is simulated by torch_devcheck\n"; }

  int getNumGPUs() const override { return device_count(); }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex current_device() const override { return sim::current_device(); }
  c10::DeviceIndex getCurrentDevice() const override { return sim::current_device(); }
  void setCurrentDevice(c10::DeviceIndex device) const override { set_device(device); }

  c10::DeviceIndex exchangeDevice(c10::DeviceIndex device) const override {
    const c10::DeviceIndex previous = sim::current_device();
    set_device(device);
    return previous;
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex device) const override {
    return exchangeDevice(device);
  }

  void deviceSynchronize(c10::DeviceIndex device) const override { synchronize(device); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return default_generator(device);
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return new_generator(device);
  }

  c10::Allocator* getCUDADeviceAllocator() const override { return device_allocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }

  c10::Device getDeviceFromPtr(void* address) const override {
    const auto allocation = allocation_at(address);
    return {c10::kCUDA, allocation ? allocation->device : sim::current_device()};
  }

  int64_t cuFFTGetPlanCacheMaxSize(c10::DeviceIndex) const override { return 0; }
  int64_t cuFFTGetPlanCacheSize(c10::DeviceIndex) const override { return 0; }
  void cuFFTSetPlanCacheMaxSize(c10::DeviceIndex, int64_t) const override {}
  void cuFFTClearPlanCache(c10::DeviceIndex) const override {}
};

static_assert(
    sizeof(Hooks) == sizeof(void*) && sizeof(at::CUDAHooksInterface) == sizeof(void*),
    "Hooks replaces PyTorch's object in place, so neither may have fields");

}  // namespace

// `import torch` has already cached its hooks object, so the registry is of no use and ours is
// constructed over that one. The language does not promise that this works; start-up tests it.
void install_hooks() {
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
  // PyTorch allows one accelerator, so a Mac's own GPU gets the hooks of a build without it.
  new (const_cast<at::MPSHooksInterface*>(&at::detail::getMPSHooks())) at::MPSHooksInterface;
}

}  // namespace devcheck::sim
