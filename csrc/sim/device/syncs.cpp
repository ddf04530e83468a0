#include "sim/device/syncs.h"

#include <utility>

#include "sim/fork_safe.h"
#include "sim/report.h"

namespace devcheck::sim {
namespace {

struct Waits {
  WaitCounts counts;
};

}  // namespace

void host_waits(const std::string& op) {
  if (sync_settings.debug_mode == 2) {
    report("host-sync", op);
    return;
  }
  if (sync_settings.debug_mode == 1) {
    TORCH_WARN("called a synchronizing CUDA operation");
  }
  count_wait(op);
}

void count_wait(const std::string& op) {
  if (sync_settings.counting) {
    const Site site = current_site();
    ++Locked<Waits>()->counts[{site, op}];
  }
}

WaitCounts take_wait_counts() {
  return std::exchange(Locked<Waits>()->counts, {});
}

}  // namespace devcheck::sim
