#include "sim/calls/temporaries.h"

#include <ATen/Context.h>
#include <c10/util/accumulate.h>

#include "sim/calls/first_calls.h"
#include "sim/core/gpu.h"
#include "sim/memory/cache.h"
#include "sim/storage/workspaces.h"

namespace devcheck::sim {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

constexpr int64_t kFloatBytes = 4, kIndexBytes = 8;

int64_t bytes_of(const at::Tensor& tensor) {
  return tensor.numel() * tensor.element_size();
}

int64_t accumulator_of(const at::Tensor& tensor) {
  return std::max(tensor.element_size(), kFloatBytes);
}

int64_t padded(int64_t size, int64_t unit) {
  return static_cast<int64_t>(round_up(size, unit));
}

bool is_given(const c10::IValue& argument) {
  return argument.isTensor() && argument.toTensor().defined();
}

void add_copy_unless(bool is_ready, const at::Tensor& tensor, Temporaries& needed) {
  if (!is_ready) {
    needed.add(bytes_of(tensor));
  }
}

template <size_t kCount>
void contiguous_copies(Arguments arguments, Temporaries& needed) {
  for (const c10::IValue& argument : arguments.slice(0, kCount)) {
    if (is_given(argument)) {
      add_copy_unless(argument.toTensor().is_contiguous(), argument.toTensor(), needed);
    }
  }
}

void softmax_backward(Arguments arguments, Temporaries& needed) {
  contiguous_copies<2>(arguments, needed);
  needed.add(bytes_of(arguments[1].toTensor()));  // the gradient times the output
}

template <size_t kFirst>
void product(Arguments arguments, Temporaries& needed) {
  needed.uses_blas = true;
  for (const c10::IValue& factor : arguments.slice(kFirst, 2)) {
    add_copy_unless(suits_blas(factor.toTensor()), factor.toTensor(), needed);
    needed.uses_blas &= factor.toTensor().numel() > 0;
  }
}

// `kFields` numbers make up its accumulator. The dimensions are argument `kDims`, if any is.
template <size_t kDims, int64_t kFields>
void reduction(Arguments arguments, Temporaries& needed) {
  const c10::IValue none;
  const c10::IValue& given = kDims < arguments.size() ? arguments[kDims] : none;
  const c10::DimVector dims = given.isInt()    ? c10::DimVector{given.toInt()}
                              : given.isList() ? given.toDimVector()
                                               : c10::DimVector{};
  const at::Tensor& input = arguments[0].toTensor();
  needed.add(reduction_buffer(input, dims, kFields * accumulator_of(input)));
}

// The input is converted first, except from half precision to float32.
template <size_t kDtype>
void converted_input(Arguments arguments, Temporaries& needed) {
  const at::Tensor& input = arguments[0].toTensor();
  const at::ScalarType own = input.scalar_type();
  const bool is_given_dtype = kDtype < arguments.size() && arguments[kDtype].isInt();
  const at::ScalarType wanted = is_given_dtype                   ? arguments[kDtype].toScalarType()
                                : c10::isIntegralType(own, true) ? at::kLong
                                                                 : own;
  if (wanted != own && !(wanted == at::kFloat && c10::isReducedFloatingType(own))) {
    needed.add(input.numel() * static_cast<int64_t>(c10::elementSize(wanted)));
  }
}

template <TemporariesOf... kParts>
void all_of(Arguments arguments, Temporaries& needed) {
  (kParts(arguments, needed), ...);
}

// Rows of up to 4096 elements are sorted in place; longer ones by cub, with their indices.
void sort(Arguments arguments, Temporaries& needed) {
  const at::Tensor& input = arguments[0].toTensor();
  const int64_t dim = arguments[2].toInt(), count = input.numel();
  if (dim >= input.dim() || dim < -input.dim() || input.size(dim) <= 4096) {
    return;
  }
  const int64_t pairs = bytes_of(input) + count * kIndexBytes, rows = count / input.size(dim);
  needed.add(count * kIndexBytes);
  needed.add(pairs);
  needed.add(rows > 1 && rows < 128 ? pairs : 0);
  needed.add(input.stride(dim) != 1 ? pairs + bytes_of(input) : 0);
}

void embedding_backward(Arguments arguments, Temporaries& needed) {
  contiguous_copies<1>(arguments, needed);
  const at::Tensor& grad = arguments[0].toTensor();
  const int64_t count = arguments[1].toTensor().numel();
  if (count > 3072 && arguments[2].isInt()) {  // it then sums ten rows at a time
    const int64_t partial_sums = count / 10 + std::min(count, arguments[2].toInt());
    needed.add(partial_sums * (grad.numel() / count) * accumulator_of(grad));
  }
}

// A transfer needs equal dtypes and strides, so the device converts.
void transfer(Arguments arguments, Temporaries& needed) {
  const at::Tensor &to = arguments[0].toTensor(), &from = arguments[1].toTensor();
  const at::Tensor& on_device = to.is_cuda() ? to : from;
  if (to.is_cuda() == from.is_cuda() || to.layout() != at::kStrided || to.is_nested() ||
      from.layout() != at::kStrided) {
    return;
  }
  const bool is_one_run = (to.is_contiguous() && from.is_contiguous()) ||
                          (to.strides() == from.strides() && to.is_non_overlapping_and_dense());
  const bool converts = to.dtype() != from.dtype();
  if (converts && arguments[2].toBool()) {
    needed.add(to.numel() * (to.is_cuda() ? from : to).element_size());
  } else if (!is_one_run || converts) {
    add_copy_unless(on_device.is_contiguous(), on_device, needed);
  }
}

// cuDNN's tensor-core kernels take channels last, and padded to 16 bytes, so it converts what is
// not. Published peaks show copies of the input and the weight, and in half precision the output.
int64_t cudnn_workspace(
    const at::Tensor& input, const at::Tensor& weight, Arguments options, bool is_last) {
  const bool is_transposed = options[3].toBool();
  const int64_t groups = options[5].toInt(), width = input.element_size();
  const bool has_tf32 =
      gpu().capability() >= 80 &&
      at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV) ==
          at::Float32Precision::TF32;
  if (!at::globalContext().userEnabledCuDNN() || input.dim() < 3 || input.dim() != weight.dim() ||
      input.numel() == 0 || weight.numel() == 0 || (groups > 1 && groups == input.size(1)) ||
      groups < 1 || !(width == 2 || (input.scalar_type() == at::kFloat && has_tf32))) {
    return 0;
  }
  const int64_t places = input.numel() / input.size(1), unit = 16 / width;
  const int64_t channels = is_transposed ? weight.size(1) * groups : weight.size(0);
  const c10::DimVector strides = options[0].toDimVector();
  const int64_t step = std::max<int64_t>(c10::multiply_integers(strides), 1);
  const auto copy = [&](int64_t count, int64_t size) {
    return is_last && size % unit == 0
               ? 0
               : count * padded(size, size <= 4 && !is_transposed && step > 1 ? 4 : unit) * width;
  };
  return copy(places, input.size(1)) + copy(weight.numel() / weight.size(1), weight.size(1)) +
         (width == 2 ? copy(is_transposed ? places * step : places / step, channels) : 0);
}

template <size_t kTensors>
void convolution(Arguments arguments, Temporaries& needed) {
  const at::Tensor& input = arguments[kTensors - 2].toTensor();
  const at::Tensor& weight = arguments[kTensors - 1].toTensor();
  at::MemoryFormat format = input.suggest_memory_format();
  format = format != at::MemoryFormat::Contiguous ? format : weight.suggest_memory_format();
  for (const c10::IValue& argument : arguments.slice(0, kTensors)) {
    const at::Tensor& tensor = argument.toTensor();
    add_copy_unless(tensor.dim() != input.dim() || tensor.is_contiguous(format), tensor, needed);
  }
  needed.if_it_fits = cudnn_workspace(
      input, weight, arguments.slice(kTensors + 1), format != at::MemoryFormat::Contiguous);
}

struct AttentionSizes {
  explicit AttentionSizes(Arguments tensors)
      : query(tensors[0].toTensor()), key(tensors[1].toTensor()) {}
  bool are_valid() const { return query.dim() == 4 && key.dim() == 4; }
  int64_t heads() const { return query.size(0) * query.size(1); }

  const at::Tensor &query, &key;
};

void flash_backward_buffers(Arguments arguments, Temporaries& needed) {
  const AttentionSizes sizes(arguments.slice(1));
  if (!sizes.are_valid()) {
    return;
  }
  const int64_t rows = sizes.heads() * padded(sizes.query.size(2), 128), size = sizes.query.size(3);
  needed.add(rows * kFloatBytes);
  needed.add(rows * (size > 192 ? 256 : padded(size, 32)) * kFloatBytes);
  for (int i = 0; i < 2 && sizes.key.size(1) != sizes.query.size(1); ++i) {
    needed.add(sizes.heads() * sizes.key.size(2) * size * sizes.key.element_size());
  }
}

void efficient_buffers(Arguments arguments, Temporaries& needed) {
  const at::Tensor& query = arguments[0].toTensor();
  if (query.dim() == 4 && query.element_size() == 2 && query.size(3) > 128) {
    needed.add(query.numel() * kFloatBytes);
  }
}

void efficient_backward_buffers(Arguments arguments, Temporaries& needed) {
  const AttentionSizes sizes(arguments.slice(1));
  if (!sizes.are_valid() || !is_given(arguments[0]) || arguments[0].toTensor().dim() != 4) {
    return;
  }
  const at::Tensor& grad = arguments[0].toTensor();
  add_copy_unless(grad.stride(1) == grad.size(3) && grad.stride(3) == 1, grad, needed);
  const int64_t size = padded(sizes.query.size(3), 64);
  const int64_t rows = sizes.heads() * padded(sizes.query.size(2), size > 64 ? 128 : 64);
  const bool sums_keys_apart = sizes.query.element_size() == 2 && size > 128;
  const int64_t key_rows = sums_keys_apart ? sizes.heads() * sizes.key.size(2) * 3 / 2 : 0;
  needed.add(rows * kFloatBytes);
  needed.add((rows + key_rows) * size * kFloatBytes);
}

void cudnn_backward_buffers(Arguments arguments, Temporaries& needed) {
  needed.add(arguments[1].toTensor().numel() * kFloatBytes);
}

constexpr size_t kNone = 99;

}  // namespace

bool suits_blas(const at::Tensor& matrix) {
  if (matrix.dim() < 2 || matrix.is_contiguous()) {
    return true;
  }
  const auto is_led_by = [&](int64_t inner, int64_t outer) {
    return (matrix.stride(inner) == 1 || matrix.size(inner) == 1) &&
           (matrix.stride(outer) >= matrix.size(inner) || matrix.size(outer) == 1);
  };
  return is_led_by(-1, -2) || is_led_by(-2, -1);
}

TemporariesOf find_temporaries(const std::string& op) {
  // A name without an overload stands for all of them.
  static const std::map<std::string, TemporariesOf> table{
      {"mm", product<0>},
      {"bmm", product<0>},
      {"dot", product<0>},
      {"_int_mm", product<0>},
      {"_scaled_mm", product<0>},
      {"addmm", product<1>},
      {"addmm_", product<1>},
      {"_addmm_activation", product<1>},
      {"addmv", product<1>},
      {"addmv_", product<1>},
      {"baddbmm", product<1>},
      {"baddbmm_", product<1>},
      {"sum.dim_IntList", all_of<converted_input<3>, reduction<1, 1>>},
      {"sum.IntList_out", all_of<converted_input<3>, reduction<1, 1>>},
      {"mean.dim", all_of<converted_input<3>, reduction<1, 1>>},
      {"mean.out", all_of<converted_input<3>, reduction<1, 1>>},
      {"count_nonzero", converted_input<kNone>},
      {"linalg_vector_norm", reduction<2, 1>},
      {"amax", reduction<1, 1>},
      {"amin", reduction<1, 1>},
      {"argmax", reduction<1, 4>},
      {"argmin", reduction<1, 4>},
      {"max.dim", reduction<1, 4>},
      {"min.dim", reduction<1, 4>},
      {"std", reduction<1, 4>},
      {"var", reduction<1, 4>},
      {"std_mean", reduction<1, 4>},
      {"var_mean", reduction<1, 4>},
      {"cumsum", all_of<converted_input<2>, contiguous_copies<1>>},
      {"sort.stable", sort},
      {"sort.values_stable", sort},
      {"_softmax", contiguous_copies<1>},
      {"_log_softmax", contiguous_copies<1>},
      {"_softmax_backward_data", softmax_backward},
      {"_log_softmax_backward_data", contiguous_copies<2>},
      {"native_layer_norm", contiguous_copies<1>},
      {"native_layer_norm_backward", contiguous_copies<2>},
      {"_fused_rms_norm", contiguous_copies<1>},
      {"_fused_rms_norm_backward", contiguous_copies<2>},
      {"native_group_norm", contiguous_copies<1>},
      {"native_group_norm_backward", contiguous_copies<2>},
      {"embedding_dense_backward", embedding_backward},
      {"copy_", transfer},
      {"convolution", convolution<2>},
      {"convolution_backward", convolution<3>},
      {"_scaled_dot_product_flash_attention_backward", flash_backward_buffers},
      {"_scaled_dot_product_efficient_attention", efficient_buffers},
      {"_scaled_dot_product_efficient_attention_backward", efficient_backward_buffers},
      {"_scaled_dot_product_cudnn_attention_backward", cudnn_backward_buffers},
  };
  const std::string name = op.substr(op.find("::") + 2);
  for (const std::string& key : {name, name.substr(0, name.find('.'))}) {
    if (const auto found = table.find(key); found != table.end()) {
      return found->second;
    }
  }
  return nullptr;
}

void Temporaries::count(c10::DeviceIndex device) const {
  c10::SmallVector<std::shared_ptr<void>, 4> held;
  for (const int64_t bytes : sizes) {
    held.push_back(take_workspace(device, bytes));
  }
  held.push_back(try_workspace(device, if_it_fits));
  if (uses_blas) {
    start_blas(device, /*is_certain=*/true);
    use_blas(device);
  }
}

}  // namespace devcheck::sim
