// A kernel gets its tensors' sizes and strides in arrays of 25.
#include <ATen/Context.h>

#include <algorithm>
#include <cmath>

#include "sim/calls/limits.h"

namespace devcheck::sim::limits {
namespace {

constexpr char kTooManyDims[] = "tensor has too many (>25) dims";

void fit_rank(const Call& call, int64_t rank, const char* words, int64_t most = kMostDims) {
  if (rank > most) {
    call.refuse(
        words, c10::str("it has ", rank, " dimensions, and its CUDA kernel takes ", most),
        "merge neighbouring dimensions with reshape() or flatten(), and restore them afterwards");
  }
}

// The op's own check lets 25 dimensions pass, but cuda/detail/TensorInfo.cuh takes only 24.
void fit_tensor_info(const Call& call, const char* words) {
  fit_rank(call, call.first().dim(), words);
  if (call.first().numel() > 0) {
    fit_rank(
        call, call.first().dim(), "CUDA Tensors cannot have more than 25 dimensions",
        kMostDims - 1);
  }
}

void topk_rank(const Call& call) {
  if (call["k"].toInt() > 0 && call["k"].toInt() <= call.size_along_dim()) {
    fit_tensor_info(call, "input tensor has too many dimensions");
  }
}

// Longer rows are sorted by CUB, in a flat copy.
void sort_rank(const Call& call) {
  if (call.first().numel() > 0 && call.size_along_dim() > 1 && call.size_along_dim() <= 4096) {
    fit_tensor_info(call, "value tensor has too many dimensions");
  }
}

void kthvalue_rank(const Call& call) {
  fit_tensor_info(call, "cannot operate on more than 25 dimensions");
}

void median_rank(const Call& call) {
  if (call["dim"].isInt()) {
    fit_tensor_info(call, "median() cannot operate on more than 25 dimensions");
  }
}

void fit_nonzero(const Call& call, const at::Tensor& mask) {
  fit_rank(call, mask.dim(), "nonzero is not supported for tensor with more than 25 dimensions");
}

void nonzero_rank(const Call& call) {
  fit_nonzero(call, call.first());
}

void nonzero_static_rank(const Call& call) {
  fit_rank(
      call, call.first().dim(),
      "nonzero_static is not supported for tensor with more than 25 dimensions");
}

void masked_select_rank(const Call& call) {
  fit_nonzero(call, call.first());
  fit_nonzero(call, call.tensor("mask"));
}

void mask_rank(const Call& call) {
  for (const Operand& index : call.operands) {
    if (index.member >= 0 && index.tensor->is_cuda() && index.tensor->dtype() == at::kBool) {
      fit_nonzero(call, *index.tensor);
    }
  }
}

void index_select_rank(const Call& call) {
  fit_rank(call, call.first().dim(), "Tensor too large or too many (> 25) dimensions");
}

// Deterministic mode takes other kernels.
void indexed_rank(const Call& call) {
  const at::Tensor& index = call.tensor("index");
  const bool is_valid = call["dim"].isNone() || index.dim() <= 1;
  if (is_valid && index.numel() > 0 && !at::globalContext().deterministicAlgorithms()) {
    fit_rank(call, call.first().dim(), kTooManyDims);
  }
}

// One dimension of a pointwise call, with each operand's stride along it.
struct Axis {
  int64_t size = 1;
  std::vector<int64_t> strides;

  bool goes_on_in(const Axis& next) const {
    return &next != this && std::ranges::equal(strides, next.strides, [&](int64_t a, int64_t b) {
      return a * size == b;
    });
  }
};

// Without those of size 1. Empty if the tensors do not broadcast, or have no elements.
std::vector<Axis> axes_of(const std::vector<const at::Tensor*>& tensors, int64_t rank) {
  std::vector<Axis> axes;
  for (int64_t dim = -rank; dim < 0; ++dim) {
    Axis axis;
    for (const at::Tensor* tensor : tensors) {
      const int64_t size = dim < -tensor->dim() ? 1 : tensor->size(dim);
      if (size == 0 || (size > 1 && axis.size > 1 && size != axis.size)) {
        return {};
      }
      axis.size = std::max(axis.size, size);
      axis.strides.push_back(size == 1 ? 0 : tensor->stride(dim));
    }
    if (axis.size > 1) {
      axes.push_back(std::move(axis));
    }
  }
  return axes;
}

// A call is halved until its offsets fit 32 bits, and each halving may remove a dimension. This
// is an upper bound, since it supposes the widest dtype.
int64_t count_halvings(const std::vector<Axis>& axes) {
  double elements = 1, reach = 1;
  for (const Axis& axis : axes) {
    elements *= static_cast<double>(axis.size);
    reach += static_cast<double>((axis.size - 1) * std::ranges::max(axis.strides));
  }
  const double bytes = sizeof(c10::complex<double>) * std::max(elements, reach / 2);
  return std::max<int64_t>(0, static_cast<int64_t>(std::ceil(std::log2(bytes))) - 31);
}

}  // namespace

// TensorIterator merges two dimensions where one continues the other in every operand.
void check_unmerged_dims(const Call& call) {
  int64_t rank = 0;
  for (const Operand& operand : call.operands) {
    rank = std::max(rank, operand.tensor->dim());
  }
  if (rank <= kMostDims) {
    return;
  }
  std::vector<const at::Tensor*> tensors;
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = *operand.tensor;
    if (tensor.dim() > 0 && tensor.device() != call.operands[0].tensor->device()) {
      return;  // a transfer, which goes through copies of other layouts
    }
    if (!call.schema.arguments()[operand.argument].is_out()) {
      tensors.push_back(&tensor);
    }
  }
  const std::vector<Axis> axes = axes_of(tensors, rank);
  const int64_t unmerged = std::ranges::count_if(axes, [&](const Axis& axis) {
    return std::ranges::none_of(axes, [&](const Axis& next) { return axis.goes_on_in(next); });
  });
  if (unmerged - count_halvings(axes) > kMostDims) {
    call.refuse(
        kTooManyDims,
        c10::str(unmerged, " of its dimensions cannot be merged, and CUDA's kernels take 25"),
        "permute or broadcast in steps, each of which keeps some neighbouring dimensions together");
  }
}

std::vector<Limit> of_ranks() {
  return {
      {{"copy_"}, check_unmerged_dims},
      {{"topk"}, topk_rank},
      {{"sort"}, sort_rank},
      {{"kthvalue"}, kthvalue_rank},
      {{"median", "nanmedian"}, median_rank},
      {{"nonzero", "_to_sparse"}, nonzero_rank},
      {{"nonzero_static"}, nonzero_static_rank},
      {{"masked_select"}, masked_select_rank},
      {{"index"}, mask_rank},
      {{"index_select"}, index_select_rank},
      {{"index_add", "index_add_", "index_reduce", "index_reduce_", "take", "put_"}, indexed_rank}};
}

}  // namespace devcheck::sim::limits
