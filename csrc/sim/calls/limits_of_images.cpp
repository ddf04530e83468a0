// Padding, resizing, pooling and the like, whose kernels map an image's dimensions onto their grid.
#include <ATen/native/CanUse32BitIndexMath.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "sim/calls/limits.h"

namespace devcheck::sim::limits {
namespace {

constexpr char kInput32[] = "input tensor must fit into 32-bit index math";

[[noreturn]] void refuse_offsets(
    const Call& call, c10::IntArrayRef sizes, const std::string& words) {
  call.refuse(
      words, c10::str("a tensor of sizes ", sizes, " is beyond its CUDA kernel's 32-bit offsets"),
      "split the batch into parts that span fewer than 2^31 - 1 elements");
}

void fit_offsets(const Call& call, const char* argument, const char* words) {
  if (!at::native::canUse32BitIndexMath(call.tensor(argument))) {
    refuse_offsets(call, call.tensor(argument).sizes(), words);
  }
}

void padded_input(const Call& call) {
  fit_offsets(call, "self", kInput32);
}

void reflected_gradient(const Call& call) {
  fit_offsets(call, "grad_output", kInput32);
}

void replicated_gradient(const Call& call) {
  fit_offsets(call, "grad_output", "output gradient tensor must fit into 32-bit index math");
}

void reflected_rows(const Call& call) {
  if (const at::Tensor& input = call.tensor("self"); input.dim() >= 2 && input.numel() > 0) {
    call.fit_grid(input.size(-2), "channels");
    call.fit_grid(input.dim() == 3 ? input.size(0) : 1, "batch entries");
  }
}

void depthwise_input(const Call& call) {
  if (!at::native::canUse32BitIndexMath(call.first())) {
    refuse_offsets(
        call, call.first().sizes(),
        failed_check("canUse32BitIndexMath(input) && canUse32BitIndexMath(output)"));
  }
}

bool is_channels_last(const at::Tensor& tensor) {
  return tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
}

// The sizes of the forward call's input and output, whichever pass this is.
struct Resizing {
  c10::DimVector input, output;

  explicit Resizing(const Call& call) {
    const c10::IValue& given = call["input_size"];
    input = given.isNone() ? c10::DimVector(call.first().sizes()) : given.toDimVector();
    const c10::DimVector plane = call["output_size"].toDimVector();
    if (input.size() == plane.size() + 2 && std::ranges::min(input) > 0) {
      output = {input[0], input[1]};
      output.append(plane);
    }
  }
  bool has_work(size_t rank) const { return output.size() == rank && std::ranges::min(output) > 0; }
};

void fit_elements(
    const Call& call, c10::IntArrayRef sizes, int64_t most, const char* kernel, const char* role) {
  if (c10::multiply_integers(sizes) > most) {
    refuse_offsets(
        call, sizes,
        c10::str(
            kernel, " only supports ", role, " tensors with less than INT_MAX elements, but got ",
            sizes));
  }
}

void nearest_1d(const Call& call) {
  if (const Resizing sizes(call);
      sizes.has_work(3) && c10::multiply_integers(sizes.output) > INT32_MAX) {
    refuse_offsets(
        call, sizes.output, failed_check("output.numel() <= std::numeric_limits<int32_t>::max()"));
  }
}

void nearest_1d_backward(const Call& call) {
  if (const Resizing sizes(call); sizes.has_work(3)) {
    fit_elements(call, sizes.input, INT32_MAX, "upsample_nearest1d_backward", "input");
    fit_elements(call, sizes.output, INT32_MAX, "upsample_nearest1d_backward", "output");
  }
}

// A block of 512 threads takes whole rows.
void nearest_2d(const Call& call) {
  constexpr uint64_t kThreads = 512;
  const Resizing sizes(call);
  if (!sizes.has_work(4) || sizes.input == sizes.output ||
      (sizes.input[1] >= 4 && is_channels_last(call.first()))) {
    return;
  }
  const uint64_t width = std::min(kThreads, std::bit_floor<uint64_t>(sizes.output[3]));
  if (const int64_t most = kThreads / width * kGridHeight; sizes.output[2] > most) {
    call.refuse(
        "input tensor has spatial dimension larger than the kernel capacity",
        c10::str("its result has ", sizes.output[2], " rows, and CUDA's grid takes ", most),
        "upsample it in parts");
  }
}

// With fewer channels, the kernel for contiguous tensors runs.
void fit_channels_last(
    const Call& call, int64_t channels, const char* kernel, const char* input, const char* output) {
  const Resizing sizes(call);
  if (sizes.has_work(4) && sizes.input != sizes.output && sizes.input[1] >= channels &&
      is_channels_last(call.first())) {
    fit_elements(call, sizes.input, INT32_MAX - 1, kernel, input);
    fit_elements(call, sizes.output, INT32_MAX - 1, kernel, output);
  }
}

void nearest_2d_backward(const Call& call) {
  fit_channels_last(call, 4, "upsample_nearest_nhwc", "grad_input", "grad_output");
}

void bilinear_2d(const Call& call) {
  fit_channels_last(call, 16, "upsample_bilinear2d_nhwc", "input", "output");
}

// How many inputs one output of an antialiased resize averages. CUDA rounds its scale to `Real`.
template <typename Real>
int64_t count_taps(const Call& call, const Resizing& sizes, int dim, int filter) {
  const auto in = static_cast<Real>(sizes.input[dim]), out = static_cast<Real>(sizes.output[dim]);
  const double given = call[dim == 2 ? "scales_h" : "scales_w"].toOptional<double>().value_or(0);
  const Real scale = call["align_corners"].toBool() ? (out > 1 ? (in - 1) / (out - 1) : 0)
                     : given > 0                    ? static_cast<Real>(1 / given)
                                                    : in / out;
  const auto reach = static_cast<float>(filter * 0.5 * std::max<Real>(scale, 1));
  return 1 + 2 * static_cast<int64_t>(std::ceil(reach));
}

// A block of 32 columns keeps its weights in shared memory. Forward, it also keeps a buffer for
// each thread, and shrinks to one row if it must.
template <int kFilter, bool kIsForward>
void antialias_weights(const Call& call) {
  const Resizing sizes(call);
  if (!sizes.has_work(4)) {
    return;
  }
  const auto taps = call.first().dtype() == at::kDouble ? count_taps<double> : count_taps<float>;
  const int64_t down = taps(call, sizes, 2, kFilter), across = taps(call, sizes, 3, kFilter);
  const int64_t bytes = (32 * across + (kIsForward ? 33 : 8) * down) * call.first().itemsize();
  if (bytes > kSharedMemory) {
    call.refuse(
        c10::str(
            "Provided interpolation parameters can not be handled with current algorithm ",
            "implementation. Please reduce the scale factor. Too much shared memory required: ",
            bytes, " vs ", kSharedMemory),
        c10::str(
            "shrinking ", c10::IntArrayRef(sizes.input).slice(2), " to ",
            c10::IntArrayRef(sizes.output).slice(2), " needs ", bytes,
            " bytes of shared memory, and its CUDA kernel has ", kSharedMemory),
        "shrink it in two steps, or use mode=\"area\"");
  }
}

void fractional_pool_grid(const Call& call) {
  const at::Tensor& input = call.first();
  const auto pooled = static_cast<int64_t>(call["output_size"].toListRef().size());
  if (input.numel() > 0 && input.dim() > pooled) {
    call.fit_grid(input.dim() == pooled + 2 ? input.size(0) : 1, "batch entries");
    call.fit_grid(input.size(-pooled - 1), "channels");
  }
}

// The result's size along `dim`, which counts from the end; 0 if the arguments are invalid.
int64_t pooled_size(const Call& call, int64_t dim) {
  const auto option = [&](const char* name, int64_t absent) {
    const c10::DimVector values = call[name].isNone() ? c10::DimVector() : call[name].toDimVector();
    return values.empty() ? absent : values[std::max<int64_t>(std::ssize(values) + dim, 0)];
  };
  const int64_t size = call.first().size(dim), window = option("kernel_size", 0);
  const int64_t stride = option("stride", window), padding = option("padding", 0);
  const int64_t room = size + 2 * padding - option("dilation", 1) * (window - 1) - 1;
  if (window < 1 || stride < 1 || room < 0 || padding > window / 2) {
    return 0;
  }
  const bool has_partial = call["ceil_mode"].toBool() && room % stride != 0 &&
                           (room / stride + 1) * stride < size + padding;
  return room / stride + 1 + has_partial;
}

void avg_pool_2d_count(const Call& call) {
  const at::Tensor& input = call.first();
  // Padding adds at most a row and a column.
  if (input.dim() >= 3 && input.numel() > INT32_MAX / 4) {
    const int64_t planes = input.numel() / input.size(-1) / input.size(-2);
    call.fit_int32(
        planes * pooled_size(call, -2) * pooled_size(call, -1), "results",
        TORCH_VERSION_MINOR < 14 ? "integer out of range"
                                 : "value cannot be converted to type int32_t without overflow");
  }
}

// A block takes 8 rows of the result, or `kRowsIfLast` in channels-last.
template <int kRowsIfLast>
void pool_3d_rows(const Call& call) {
  const at::Tensor& input = call.first();
  if (input.dim() >= 4 && input.numel() > 0 && input.size(-2) > kGridHeight) {
    const int64_t each = input.dim() == 5 && is_channels_last(input) ? kRowsIfLast : 8;
    call.fit_grid(pooled_size(call, -2), "rows of results", each * kGridHeight);
  }
}

void unpool_3d_rows(const Call& call) {
  if (call.first().dim() >= 4 && call.first().numel() > 0) {
    call.fit_grid(call.first().size(-2), "rows", 8 * kGridHeight);
  }
}

constexpr char kAdaptiveSource[] = "AdaptiveAveragePooling.cu";

void adaptive_pool_count(const Call& call) {
  if (const at::Tensor& input = call.first();
      input.numel() >= INT32_MAX && is_channels_last(input)) {
    refuse_offsets(
        call, input.sizes(),
        failed_assert("input_.numel() < std::numeric_limits<int32_t>::max()", kAdaptiveSource));
  }
}

// Even a block of one thread keeps two integers for each column, and up to four channels.
void adaptive_pool_columns(const Call& call) {
  const at::Tensor &grad = call.first(), &input = call.tensor("self");
  if (input.dim() != 4 || grad.dim() != 4 || input.numel() == 0 || !is_channels_last(input)) {
    return;
  }
  const int64_t turns = (input.size(1) + 3) / 4, channels = (input.size(1) + turns - 1) / turns;
  const int64_t bytes =
      (channels + grad.size(2) + grad.size(3)) * input.itemsize() + 8 * input.size(3);
  if (bytes > kSharedMemory) {
    call.refuse(
        failed_assert(
            "false", kAdaptiveSource,
            "Couldn't reduce launch bounds to accommodate sharedMemPerBlock limit"),
        c10::str(
            "in channels-last it needs ", bytes,
            " bytes of shared memory, and its CUDA kernel has ", kSharedMemory),
        "pass input.contiguous() to the pooling");
  }
}

}  // namespace

std::vector<Limit> of_images() {
  return {
      {{"reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad2d",
        "reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward",
        "replication_pad2d_backward", "replication_pad3d_backward"},
       padded_input},
      {{"reflection_pad1d_backward"}, reflected_gradient, 11, 11},
      {{"reflection_pad1d_backward"}, reflected_rows, 11, 11},
      {{"reflection_pad3d_backward"}, reflected_gradient},
      {{"replication_pad2d_backward", "replication_pad3d_backward"}, replicated_gradient},
      {{"_conv_depthwise2d"}, depthwise_input},
      {{"upsample_nearest1d", "_upsample_nearest_exact1d"}, nearest_1d},
      {{"upsample_nearest1d_backward", "_upsample_nearest_exact1d_backward"}, nearest_1d_backward},
      {{"upsample_nearest2d", "_upsample_nearest_exact2d"}, nearest_2d},
      {{"upsample_nearest2d_backward", "_upsample_nearest_exact2d_backward"}, nearest_2d_backward},
      {{"upsample_bilinear2d"}, bilinear_2d, 11, 11},
      {{"_upsample_bilinear2d_aa"}, antialias_weights<2, true>},
      {{"_upsample_bicubic2d_aa"}, antialias_weights<4, true>},
      {{"_upsample_bilinear2d_aa_backward"}, antialias_weights<2, false>},
      {{"_upsample_bicubic2d_aa_backward"}, antialias_weights<4, false>},
      {{"fractional_max_pool2d", "fractional_max_pool3d"}, fractional_pool_grid},
      {{"avg_pool2d"}, avg_pool_2d_count},
      {{"avg_pool3d"}, pool_3d_rows<8>},
      {{"max_pool3d_with_indices"}, pool_3d_rows<4>},
      {{"max_unpool3d"}, unpool_3d_rows},
      {{"_adaptive_avg_pool2d"}, adaptive_pool_count},
      {{"_adaptive_avg_pool2d_backward"}, adaptive_pool_columns}};
}

}  // namespace devcheck::sim::limits
