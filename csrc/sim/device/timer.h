#pragma once

namespace devcheck::sim {

// DistributedDataParallel times its steps with CUDA events; this makes it use the host's clock.
void install_ddp_timer();

}  // namespace devcheck::sim
