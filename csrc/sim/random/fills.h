// CUDA's numbers for the host's view of a tensor, which must have elements. The arguments are
// valid already.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace devcheck::sim {

// Floats, or doubles for a tensor of doubles, in its order in memory. `finish` may change them.
using Finish = c10::function_ref<void(const at::Tensor&)>;
void fill_unit(const at::Tensor& self, const at::Generator& generator, Finish finish);
void fill_normal(const at::Tensor& self, const at::Generator& generator, Finish finish);

void fill_uniform(const at::Tensor& self, double from, double to, const at::Generator& generator);
void fill_exponential(const at::Tensor& self, double rate, const at::Generator& generator);
void fill_bernoulli(const at::Tensor& self, const at::Tensor& p, const at::Generator& generator);

// A range of 0 stands for 2^64. Wide ones are made from two words.
void fill_integers(
    const at::Tensor& self, uint64_t range, int64_t base, bool are_wide,
    const at::Generator& generator);
inline constexpr uint64_t kLeastWideRange = 1 << 28;

// In sampling.cpp.
void fill_permutation(const at::Tensor& self, const at::Generator& generator);
at::Tensor sample_categories(
    const at::Tensor& weights, int64_t count, bool replaces, const at::Generator& generator);

}  // namespace devcheck::sim
