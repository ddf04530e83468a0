// CUDA generators. Their state is a seed and an offset, as on a GPU, so saved states are
// interchangeable with real ones.
#pragma once

#include <ATen/core/Generator.h>

namespace devcheck::sim {

struct RandomState {
  uint64_t seed = c10::default_rng_seed_val;
  uint64_t offset = 0;
};

// The state for one op's draws.
RandomState advance(const at::Generator& generator, uint64_t increment);

const at::Generator& default_generator(c10::DeviceIndex device);
at::Generator new_generator(c10::DeviceIndex device);

// For an op whose CUDA algorithm we lack: a CPU generator that follows from the state.
at::Generator host_generator(RandomState state);

}  // namespace devcheck::sim
