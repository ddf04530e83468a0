#include "sim/access/syncs.h"

#include <utility>

#include "sim/access/scope.h"
#include "sim/access/streams.h"
#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/core/reports.h"

namespace devcheck::sim {
namespace {

struct Waits {
  WaitCounts counts;
};

}  // namespace

void host_waits(const std::string& op) {
  if (SideRun::is_on()) {
    return;
  }
  report_wait(op);
  if (AccessScope* scope = AccessScope::outermost()) {
    return scope->host_waits();
  }
  for (c10::DeviceIndex device = 0; device < device_count(); ++device) {  // it is one of these
    host_waits_for(current_stream(device), intern(op));
  }
}

void report_wait(const std::string& op) {
  if (sync_settings.debug_mode == 2) {
    report_forbidden_wait(op);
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

void synchronize(c10::DeviceIndex device) {
  count_wait("synchronize");
  host_waits_for_device(device < 0 ? current_device() : device, "synchronize");
}

WaitCounts take_wait_counts() {
  return std::exchange(Locked<Waits>()->counts, {});
}

}  // namespace devcheck::sim
