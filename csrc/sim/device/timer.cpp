#include "sim/device/timer.h"

#include <c10/core/Device.h>
#include <c10/util/Registry.h>

#include <optional>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

namespace devcheck::sim {

void install_ddp_timer() {
  c10d::TimerRegistry()->Register(
      c10::kCUDA, [](c10::Device) { return c10d::TimerRegistry()->Create(c10::kCPU, c10::kCPU); },
      c10::REGISTRY_PREFERRED);
}

}  // namespace devcheck::sim
