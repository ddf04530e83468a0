#include "sim/runtime/allocator.h"

#include <c10/core/CachingDeviceAllocator.h>

#include "sim/access/backings.h"
#include "sim/access/streams.h"
#include "sim/core/gpu.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_races.h"

namespace devcheck::sim {
namespace {

using c10::CachingDeviceAllocator::DeviceStats;

struct SimulatedAllocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device = resolve(c10::kCUDA);
    return device_pointer(new_backing(bytes, device.index()), device.index(), new_origin(device));
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    copy_on_device(to, from, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {
    assume_all_is_over();  // cudaFree may wait
    empty_caches();
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    if (Block* block = block_of(pointer)) {
      record_stream(*block, stream);
    }
  }

  DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    device = resolve({c10::kCUDA, device}).index();
    const Locked<Accounts> accounts;
    DeviceStats stats = accounts->of(device).cache.stats;
    stats.max_split_size = static_cast<int64_t>(accounts->options.largest_split);
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override {
    device = resolve({c10::kCUDA, device}).index();
    Locked<Accounts>()->of(device).cache.reset_totals();
  }
  void resetPeakStats(c10::DeviceIndex device) override {
    device = resolve({c10::kCUDA, device}).index();
    Locked<Accounts>()->of(device).cache.reset_peaks();
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    return {free_memory(resolve({c10::kCUDA, device}).index()), gpu().memory};
  }
};

}  // namespace

bool install_memory() {
  c10::SetAllocator(c10::kCUDA, &immortal<SimulatedAllocator>(), /*priority=*/255);
  return Locked<Accounts>()->addresses.reserve();
}

}  // namespace devcheck::sim
