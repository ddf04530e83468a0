// Sizes and layouts that an op's CUDA kernel refuses, though the CPU's takes them. The referee gave
// each boundary, and test/tool/simulator/data/limits.tsv holds both of its sides.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <torch/version.h>

#include <vector>

#include "sim/calls/rules.h"

namespace devcheck::sim::limits {

inline constexpr int64_t kMostDims = 25, kGridHeight = 65'535, kSharedMemory = 48 * 1024;

// Most calls are so small that no limit of a pointwise op or a product needs a look.
inline bool is_modest(const at::Tensor& tensor) {
  return tensor.dim() <= kMostDims && tensor.numel() <= INT32_MAX;
}

// Its arguments may be invalid. A check passes over those, and leaves them to the CPU's kernel.
struct Call {
  const c10::FunctionSchema& schema;
  c10::ArrayRef<c10::IValue> arguments;
  const Operands& operands;

  // None if this overload has no such argument.
  const c10::IValue& operator[](std::string_view name) const;
  const at::Tensor& tensor(std::string_view name) const { return (*this)[name].toTensor(); }
  const at::Tensor& first() const { return arguments[0].toTensor(); }
  // The size of the first argument along `dim`, or 0 if it has no such dimension.
  int64_t size_along_dim() const;

  // `words` are CUDA's.
  [[noreturn]] void refuse(
      const std::string& words, const std::string& problem, const std::string& hint) const;
  // For a kernel with one row of its grid for each of `count` things.
  void fit_grid(int64_t count, const char* things, int64_t most = kGridHeight) const;
  void fit_int32(int64_t count, const char* things, const std::string& words) const;
};

using Check = void (*)(const Call& call);

struct Limit {
  std::vector<std::string_view> ops;  // with all their overloads
  Check check;
  // Minor numbers of torch 2. Where the referee's releases differ, those between have no limit.
  int first_release = 0, last_release = INT32_MAX;
};

std::vector<Limit> of_attention();
std::vector<Limit> of_counts();
std::vector<Limit> of_images();
std::vector<Limit> of_optimizers();
std::vector<Limit> of_ranks();
void check_unmerged_dims(const Call& call);

class OfOp {
 public:
  // By "aten::name", without an overload.
  OfOp(std::string_view op, c10::DispatchKey key, bool is_pointwise);

  bool empty() const { return checks_.empty(); }
  void check(const Call& call) const;

 private:
  std::vector<Check> checks_;
  // Inductor calls the fused attention kernels. For most other ops it writes kernels of its own.
  bool holds_in_compiled_code_ = false;
};

// What TORCH_CHECK and TORCH_INTERNAL_ASSERT say, the second without the line and the folder.
std::string failed_check(const char* condition);
std::string failed_assert(const char* condition, const char* file, const char* more = "");

}  // namespace devcheck::sim::limits
