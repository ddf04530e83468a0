// Host waits: torch.cuda.set_sync_debug_mode, and the counts behind --syncs.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "sim/origins/sites.h"

namespace devcheck::sim {

struct SyncSettings {
  std::atomic<int> debug_mode{0};  // 1 warns, 2 raises; process-wide, as CUDA's is
  std::atomic<bool> counting{false};

  bool observed() const { return debug_mode != 0 || counting; }
};
inline SyncSettings sync_settings;

// For an emulation or a composite: the op that is running waits for its stream.
void host_waits(const std::string& op);
// These two only tell of a wait. The first is for one that the debug mode reacts to...
void report_wait(const std::string& op);
// ...and the second for one that it ignores, such as torch.cuda.synchronize().
void count_wait(const std::string& op);
// Waits for all of a device's streams, NCCL's too. -1 is the current device.
void synchronize(c10::DeviceIndex device);

using WaitCounts = std::map<std::pair<Site, std::string>, int64_t>;
WaitCounts take_wait_counts();

}  // namespace devcheck::sim
