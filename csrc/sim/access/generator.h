// CUDA generators. Their state is a seed and an offset, as on a GPU, so saved states are
// interchangeable with real ones. The numbers come from the CPU's algorithms.
#pragma once

#include <ATen/core/Generator.h>

namespace devcheck::sim {

struct RandomState {
  uint64_t seed = c10::default_rng_seed_val;
  uint64_t offset = 0;

  uint64_t key() const;  // well mixed from both
};

// The state for one op's draws.
RandomState advance(const at::Generator& generator);

const at::Generator& default_generator(c10::DeviceIndex device);
at::Generator new_generator(c10::DeviceIndex device);

// A CPU generator for one op's draws. Advances `generator`.
at::Generator next_draws(const at::Generator& generator);

}  // namespace devcheck::sim
