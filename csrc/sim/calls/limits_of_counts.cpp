// Kernels, and calls of CUB and cuBLAS, that count rows or elements in too few bits.
#include <algorithm>

#include "sim/calls/limits.h"
#include "sim/core/gpu.h"

namespace devcheck::sim::limits {
namespace {

constexpr char kCubSort[] = "cub sort does not support sorting more than INT_MAX elements";

void fit_sort(const Call& call, int64_t length) {
  call.fit_int32(
      length, "elements to sort",
      "The dimension being sorted can not have more than INT_MAX elements.");
}

void sort_length(const Call& call) {
  fit_sort(call, call.first().numel() > 0 ? call.size_along_dim() : 0);
}

void median_length(const Call& call) {
  fit_sort(call, call["dim"].isNone() ? call.first().numel() : 0);
}

void topk_length(const Call& call) {
  const bool sorts = call["sorted"].toBool() && call.first().numel() > 0;
  fit_sort(call, sorts ? std::min(call["k"].toInt(), call.size_along_dim()) : 0);
}

void kthvalue_length(const Call& call) {
  if (const int64_t length = call.size_along_dim(); length > INT32_MAX) {
    call.fit_int32(
        length, "elements in a row",
        c10::str(
            "kthvalue(): dimension ", c10::maybe_wrap_dim(call["dim"].toInt(), call.first().dim()),
            " is too large (", length,
            "). The current CUDA implementation supports dimension sizes up to ", INT32_MAX));
  }
}

void unique_length(const Call& call) {
  if (const int64_t count = call.first().numel();
      count > INT32_MAX && call["dim"].isNone() && call.first().scalar_type() != at::kBool) {
    call.fit_int32(count, "elements", c10::str("num_inp ", count, " is too big to for CUB"));
  }
}

void randperm_length(const Call& call) {
  call.fit_int32(call["n"].toInt(), "elements", kCubSort);
}

void embedding_indices(const Call& call) {
  call.fit_int32(call.tensor("indices").numel(), "indices", kCubSort);
}

void bag_indices(const Call& call) {
  constexpr int64_t kMax = 2;
  if (call["mode"].toInt() != kMax && !call["sparse"].toOptional<bool>().value_or(false)) {
    embedding_indices(call);
  }
}

void accumulated_indices(const Call& call) {
  for (const Operand& index : call.operands) {
    if (index.member >= 0 && index.tensor->numel() > INT32_MAX && index.tensor->itemsize() > 1 &&
        call["accumulate"].toBool()) {
      call.fit_int32(index.tensor->numel(), "indices", kCubSort);
    }
  }
}

// The CPU has this limit too, but --shapes-only skips its kernel.
void categories(const Call& call) {
  if (call.first().dim() > 0 && call.first().size(-1) > (1 << 24)) {
    call.refuse(
        "number of categories cannot exceed 2^24",
        c10::str("it has ", call.first().size(-1), " categories, and takes 2^24"),
        "draw with torch.searchsorted on the cumulative weights");
  }
}

// Rounded up to whole blocks, such a length is negative as an int.
void softmax_length(const Call& call) {
  const int64_t length = call.size_along_dim(), most = INT32_MAX - 1023;
  if (length > most && length <= (int64_t{1} << 32) && call.first().numel() > 0 &&
      call.first().sizes().back() == length) {
    call.refuse(
        failed_assert(
            "potential_reg_cnt > 0", "SoftMax.cu",
            "potential_reg_cnt for softmax with register should be greater than 0."),
        c10::str("its rows have ", length, " elements, and its CUDA kernel takes ", most),
        "subtract torch.logsumexp instead");
  }
}

// For many short rows, the weight's gradient is summed in two steps that suppose it is a vector.
// Autograd then refuses the result.
void layer_norm_weight(const Call& call) {
  constexpr int64_t kMostRows = 65'536;
  const at::Tensor& input = call.tensor("input");
  if (input.numel() <= kMostRows || !call["output_mask"].toListRef()[1].toBool()) {
    return;
  }
  const c10::DimVector shape = call["normalized_shape"].toDimVector();
  const int64_t length = c10::multiply_integers(shape);
  if (shape.size() > 1 && length > 0 && input.numel() / length > kMostRows &&
      length / 32 < gpu().multiprocessors() / 2) {
    call.refuse(
        c10::str(
            "Function NativeLayerNormBackward0 returned an invalid gradient at index 1 - got [",
            shape.back(), "] but expected shape compatible with ", c10::IntArrayRef(shape)),
        c10::str("beyond ", kMostRows, " rows, CUDA needs a weight of one dimension"),
        "flatten the normalized dimensions, and the weight and the bias with them");
  }
}

void layer_norm_counts(const Call& call) {
  const at::Tensor& input = call.tensor("input");
  if (input.numel() <= INT32_MAX) {
    return;
  }
  const int64_t length = c10::multiply_integers(call["normalized_shape"].toDimVector());
  call.fit_int32(
      length, "elements in a row",
      "Normalized shape should have less than INT_MAX elements,   file a support request to "
      "support bigger normalized shapes");
  call.fit_int32(
      input.numel() / std::max<int64_t>(length, 1), "rows",
      "M should be less than maximum CUDA grid size,   file a support request to support bigger "
      "batches");
}

void group_norm_groups(const Call& call) {
  const at::Tensor& input = call.tensor("input");
  if (input.numel() > 0 && input.is_contiguous() && call["output_mask"].toListRef()[0].toBool()) {
    call.fit_grid(call["group"].toInt(), "groups");
  }
}

void chunk_cat_grid(const Call& call) {
  const auto suits_the_kernel = [&](const Operand& it) {
    return it.member >= 0 && it.tensor->numel() > 0 && it.tensor->is_contiguous();
  };
  if (call.operands.empty() || !std::ranges::all_of(call.operands, suits_the_kernel)) {
    return;
  }
  const int64_t given = call["dim"].toInt(), rank = call.operands[0].tensor->dim();
  if (const int64_t dim = given < 0 ? given + rank : given; 0 <= dim && dim < rank) {
    call.fit_grid(call["num_chunks"].toInt(), "chunks");
    call.fit_grid(c10::multiply_integers(call.operands[0].tensor->sizes().slice(0, dim)), "rows");
  }
}

// There is a block for each distance. Their number is cut to 32 bits, and the rest may be legal.
void fit_distances(const Call& call, int64_t count) {
  const auto blocks = static_cast<uint32_t>(count);
  if (blocks == 0 || blocks > INT32_MAX) {
    call.fit_grid(count, "distances", INT32_MAX);
  }
}

void pdist_grid(const Call& call) {
  if (const at::Tensor& points = call.first(); points.dim() == 2 && points.numel() > 0) {
    fit_distances(call, points.size(0) * (points.size(0) - 1) / 2);
  }
}

void pdist_columns(const Call& call) {
  if (const at::Tensor& points = call.tensor("self"); points.dim() == 2 && points.size(0) > 1) {
    call.fit_grid(call["p"].toDouble() == 0 ? 0 : points.size(1), "columns", 512 * kGridHeight);
  }
}

void cdist_grid(const Call& call) {
  const at::Tensor &x = call.first(), &y = call.tensor("x2");
  const bool may_multiply =
      call["p"].toDouble() == 2 && call["compute_mode"].toOptional<int64_t>() != 2;
  if (!may_multiply && x.dim() >= 2 && y.dim() >= 2 && x.numel() > 0 && y.numel() > 0) {
    int64_t count = x.size(-2) * y.size(-2);
    for (int64_t dim = -3; dim >= -std::max(x.dim(), y.dim()); --dim) {
      count *= std::max(dim < -x.dim() ? 1 : x.size(dim), dim < -y.dim() ? 1 : y.size(dim));
    }
    fit_distances(call, count);
  }
}

// cuBLAS names the sizes as for column-major matrices.
void fit_blas(const Call& call, const char* routine, const char* name, int64_t size) {
  const at::ScalarType dtype = call.first().scalar_type();
  if (size > INT32_MAX) {
    const std::string type = dtype == at::kFloat    ? "float"
                             : dtype == at::kDouble ? "double"
                                                    : c10::str("at::", dtype);
    call.fit_int32(
        size, "rows, columns or matrices",
        c10::str(
            "at::cuda::blas::", routine, "<", type, "> argument ", name,
            " must be non-negative and less than ", INT32_MAX, " but got ", size));
  }
}

void product_sizes(const Call& call) {
  const at::Tensor &a = call.first(), &b = call.arguments[1].toTensor();
  if (a.dim() >= 2 && a.dim() == b.dim() && a.numel() > 0 && b.numel() > 0) {
    const int64_t batch = a.dim() == 3 ? a.size(0) : 1;
    const char* routine = batch > 1 ? "bgemm" : "gemm";
    fit_blas(call, routine, "m", b.size(-1));
    fit_blas(call, routine, "n", a.size(-2));
    fit_blas(call, routine, "k", a.size(-1));
    fit_blas(call, routine, "num_batches", batch);
  }
}

void matrix_vector_sizes(const Call& call) {
  if (const at::Tensor& matrix = call.tensor("mat"); matrix.dim() == 2 && matrix.numel() > 0) {
    const int64_t along = matrix.stride(0) == 1 && matrix.stride(1) >= matrix.size(0) ? 0 : 1;
    fit_blas(call, "gemv", "m", matrix.size(along));
    fit_blas(call, "gemv", "n", matrix.size(1 - along));
  }
}

void dot_length(const Call& call) {
  if (call.first().dim() == 1 && call.first().numel() > INT32_MAX) {
    call.fit_int32(
        call.first().numel(), "elements",
        c10::str(
            "dot only supports n, incx, incy with the bound [val] <= ",
            TORCH_VERSION_MINOR < 16 ? "%d" : "", INT32_MAX));
  }
}

}  // namespace

std::vector<Limit> of_counts() {
  return {
      {{"sort"}, sort_length, 11, 14},
      {{"median", "nanmedian"}, median_length, 11, 14},
      {{"topk"}, topk_length, 11, 14},
      {{"kthvalue"}, kthvalue_length},
      {{"_unique", "_unique2", "unique_consecutive"}, unique_length},
      {{"randperm"}, randperm_length},
      {{"embedding_dense_backward"}, embedding_indices},
      {{"_embedding_bag_backward", "_embedding_bag_dense_backward"}, bag_indices},
      {{"_index_put_impl_"}, accumulated_indices},
      {{"multinomial"}, categories, 11, 14},
      {{"native_layer_norm_backward"}, layer_norm_counts},
      {{"native_layer_norm_backward"}, layer_norm_weight, 11, 14},
      {{"_softmax", "_log_softmax"}, softmax_length},
      {{"native_group_norm_backward"}, group_norm_groups},
      {{"_chunk_cat"}, chunk_cat_grid},
      {{"_pdist_forward"}, pdist_grid, 11, 14},
      {{"_pdist_backward"}, pdist_columns},
      {{"_cdist_forward"}, cdist_grid, 11, 14},
      {{"mm", "bmm"}, product_sizes},
      {{"addmv", "addmv_"}, matrix_vector_sizes},
      {{"dot", "vdot"}, dot_length}};
}

}  // namespace devcheck::sim::limits
