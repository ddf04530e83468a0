#include "sim/random/draws.h"

#include <ATen/native/DistributionTemplates.h>

#include <cfloat>
#include <numbers>

#include "sim/random/fills.h"
#include "sim/random/philox.h"

namespace devcheck::sim {
namespace {

// PyTorch's own, which check the arguments and then call one of the kernels below.
namespace validated = at::native::templates;
using MaybeGenerator = const std::optional<at::Generator>&;

template <typename>
struct UniformFill {
  void operator()(at::TensorIteratorBase& iter, double from, double to, MaybeGenerator generator) {
    fill_uniform(iter.output(), from, to, *generator);
  }
};

void stretch(const at::Tensor& values, double factor, double shift) {
  if (factor != 1) {
    values.mul_(factor);
  }
  if (shift != 0) {
    values.add_(shift);
  }
}

template <typename>
struct NormalFill {
  void operator()(const at::Tensor& self, double mean, double std, MaybeGenerator generator) {
    at::assert_no_internal_overlap(self);
    fill_normal(self, *generator, [&](const at::Tensor& values) { stretch(values, std, mean); });
  }
};

template <typename>
struct LogNormalFill {
  void operator()(at::TensorIteratorBase& iter, double mean, double std, MaybeGenerator generator) {
    fill_normal(iter.output(), *generator, [&](const at::Tensor& values) {
      stretch(values, std, mean);
      values.exp_();
    });
  }
};

template <typename>
struct ExponentialFill {
  void operator()(at::TensorIteratorBase& iter, double rate, MaybeGenerator generator) {
    fill_exponential(iter.output(), rate, *generator);
  }
};

template <typename>
struct CauchyFill {
  void operator()(
      at::TensorIteratorBase& iter, double median, double sigma, MaybeGenerator generator) {
    fill_unit(iter.output(), *generator, [&](const at::Tensor& values) {
      const double margin = values.scalar_type() == at::kFloat ? FLT_EPSILON : 0;
      values.clamp_(margin, 1 - margin).sub_(0.5).mul_(std::numbers::pi).tan_();
      stretch(values, sigma, median);
    });
  }
};

template <typename>
struct GeometricFill {
  void operator()(at::TensorIteratorBase& iter, double p, MaybeGenerator generator) {
    fill_unit(iter.output(), *generator, [&](const at::Tensor& values) {
      values.log_().div_(std::log1p(-p)).ceil_();
    });
  }
};

template <typename>
struct BernoulliFill {
  void operator()(const at::Tensor& self, double p, MaybeGenerator generator) {
    fill_unit(self, *generator, [&](const at::Tensor& values) { values.lt_(p); });
  }
  void operator()(const at::Tensor& self, const at::Tensor& p, MaybeGenerator generator) {
    fill_bernoulli(self, *at::expand_inplace(self, p), *generator);
  }
};

template <typename>
struct RangeFill {
  void operator()(
      at::TensorIteratorBase& iter, uint64_t range, int64_t base, MaybeGenerator generator) {
    fill_integers(iter.output(), range, base, range >= kLeastWideRange, *generator);
  }
  void operator()(at::TensorIteratorBase& iter, MaybeGenerator generator) {
    const at::ScalarType dtype = iter.dtype();
    TORCH_CHECK(
        dtype == at::kLong || (c10::isFloatingType(dtype) && dtype != at::kHalf),
        "random_full_64_bits_range_kernel_cuda handles only int64, double, float and bfloat16");
    fill_integers(iter.output(), 0, 0, true, *generator);
  }
};

// Up to the largest whole number that the dtype holds exactly.
template <typename>
struct WholeNumberFill {
  void operator()(at::TensorIteratorBase& iter, MaybeGenerator generator) {
    const at::ScalarType dtype = iter.dtype();
    const int digits = AT_DISPATCH_ALL_TYPES_AND3(
        at::kHalf, at::kBFloat16, at::kBool, dtype, "random_kernel_cuda",
        [] { return std::numeric_limits<scalar_t>::digits; });
    const uint64_t range = (uint64_t{1} << digits) + c10::isFloatingType(dtype);
    fill_integers(iter.output(), range, 0, c10::elementSize(dtype) == 8, *generator);
  }
};

struct DrawCall {
  c10::ArrayRef<c10::IValue> arguments;
  const at::Generator& generator;
  at::Tensor self;  // what is written; for an op that makes its result, its first tensor
  bool has_out;

  const at::Tensor& tensor(size_t position) const { return arguments[position].toTensor(); }
  double number(size_t position) const { return arguments[position].toDouble(); }
};

// An undefined result leaves the call to the CPU's kernel.
using DrawKernel = at::Tensor (*)(DrawCall& call);

template <typename Mean, typename Std>
at::Tensor draw_normal(DrawCall& call) {
  const auto mean = call.arguments[0].to<Mean>();
  const auto std = call.arguments[1].to<Std>();
  return call.has_out
             ? validated::normal_out_impl<NormalFill, void>(call.self, mean, std, call.generator)
             : validated::normal_impl<NormalFill, void>(mean, std, call.generator);
}

bool lies_within(const at::Tensor& tensor, double least, double most) {
  if (!tensor.is_floating_point() || tensor.itemsize() == 1 || tensor.numel() == 0) {
    return false;
  }
  const auto [low, high] = tensor.aminmax();
  return low.item<double>() >= least && high.item<double>() <= most;
}

at::Tensor draw_bernoulli(DrawCall& call) {
  const at::Tensor& p = call.tensor(call.has_out ? 0 : 1);
  if (!lies_within(p, 0, 1)) {
    return {};
  }
  return call.has_out
             ? validated::bernoulli_out_impl<BernoulliFill, void>(call.self, p, call.generator)
             : validated::bernoulli_impl_<BernoulliFill, void>(call.self, p, call.generator);
}

at::Tensor draw_multinomial(DrawCall& call) {
  const at::Tensor& weights = call.tensor(0);
  const int64_t count = call.arguments[1].toInt();
  const bool replaces = call.arguments[2].toBool();
  if (weights.dim() < 1 || weights.dim() > 2 || count < 1 || weights.size(-1) > 1 << 24 ||
      (!replaces && count > weights.size(-1)) || !lies_within(weights, 0, DBL_MAX) ||
      weights.amax(-1).min().item<double>() == 0 ||
      (call.has_out && call.self.scalar_type() != at::kLong)) {
    return {};
  }
  const at::Tensor chosen = sample_categories(weights, count, replaces, call.generator);
  return call.has_out ? call.self.resize_(chosen.sizes()).copy_(chosen) : chosen;
}

at::Tensor draw_permutation(DrawCall& call) {
  const int64_t count = call.arguments[0].toInt();
  const at::ScalarType dtype = call.self.scalar_type();
  // The CPU's kernel refuses more than a dtype holds exactly.
  const int64_t most = dtype == at::kHalf ? 2049 : dtype == at::kFloat ? (1 << 24) + 1 : INT64_MAX;
  if (count < 1 || count > most || dtype == at::kBool) {
    return {};
  }
  at::scalar_tensor(count - 1, call.self.options());  // raises if it is out of range
  fill_permutation(call.self.resize_({count}), call.generator);
  return call.self;
}

enum class Dtypes { kReal, kRealOrComplex, kUsual, kUsualOrUnsigned };

bool is_among(at::ScalarType dtype, Dtypes dtypes) {
  if (c10::isFloatingType(dtype)) {
    return c10::elementSize(dtype) > 1;
  }
  if (c10::isComplexType(dtype)) {
    return dtypes == Dtypes::kRealOrComplex;
  }
  return c10::isIntegralType(dtype, /*includeBool=*/true) &&
         dtypes >=
             (c10::isBarebonesUnsignedType(dtype) ? Dtypes::kUsualOrUnsigned : Dtypes::kUsual);
}

#define DRAW(function, Fill, ...)                                                                 \
  [](DrawCall& call) -> at::Tensor {                                                              \
    return validated::function<Fill, void>(call.self __VA_OPT__(, ) __VA_ARGS__, call.generator); \
  }

const std::pair<Dtypes, DrawKernel>* find_draw(const c10::OperatorName& op) {
  using enum Dtypes;
  using at::Tensor;
  static const auto& table = *new std::map<std::string, std::pair<Dtypes, DrawKernel>>{
      {"uniform_.",
       {kRealOrComplex, DRAW(uniform_impl_, UniformFill, call.number(1), call.number(2))}},
      {"normal_.",
       {kRealOrComplex, DRAW(normal_impl_, NormalFill, call.number(1), call.number(2))}},
      {"normal.Tensor_float", {kRealOrComplex, draw_normal<Tensor, double>}},
      {"normal.float_Tensor", {kRealOrComplex, draw_normal<double, Tensor>}},
      {"normal.Tensor_Tensor", {kRealOrComplex, draw_normal<Tensor, Tensor>}},
      {"log_normal_.",
       {kReal, DRAW(log_normal_impl_, LogNormalFill, call.number(1), call.number(2))}},
      {"exponential_.", {kReal, DRAW(exponential_impl_, ExponentialFill, call.number(1))}},
      {"cauchy_.", {kReal, DRAW(cauchy_impl_, CauchyFill, call.number(1), call.number(2))}},
      {"geometric_.", {kUsual, DRAW(geometric_impl_, GeometricFill, call.number(1))}},
      {"bernoulli_.float", {kUsual, DRAW(bernoulli_impl_, BernoulliFill, call.number(1))}},
      {"bernoulli_.Tensor", {kUsual, draw_bernoulli}},
      {"bernoulli.", {kUsual, draw_bernoulli}},
      {"random_.", {kUsual, DRAW(random_impl, WholeNumberFill)}},
      {"random_.to",
       {kUsualOrUnsigned, DRAW(random_from_to_impl, RangeFill, 0, call.arguments[1].toInt())}},
      {"random_.from",
       {kUsualOrUnsigned, DRAW(
                              random_from_to_impl, RangeFill, call.arguments[1].toInt(),
                              call.arguments[2].toOptional<int64_t>())}},
      {"multinomial.", {kUsual, draw_multinomial}},
      {"randperm.generator", {kUsual, draw_permutation}}};
  std::string_view overload = op.overload_name;
  if (overload.ends_with("out")) {
    overload.remove_suffix(std::min(overload.size(), std::string_view("_out").size()));
  }
  if (!op.name.starts_with("aten::")) {
    return nullptr;
  }
  const auto found = table.find(op.name.substr(6).append(".").append(overload));
  return found != table.end() ? &found->second : nullptr;
}

#undef DRAW

}  // namespace

bool draw_as_on_cuda(
    const c10::OperatorHandle& op, const at::Generator& generator, c10::Stack* stack) {
  const auto* const found = find_draw(op.operator_name());
  if (found == nullptr) {
    return false;
  }
  const auto& parameters = op.schema().arguments();
  const auto arguments = torch::jit::last(*stack, parameters.size());
  const bool has_out = parameters.back().is_out();
  const size_t self = has_out ? arguments.size() - 1 : arguments[0].isTensor() ? 0 : 1;
  DrawCall call{arguments, generator, arguments[self].toTensor(), has_out};
  at::Tensor result =
      is_among(call.self.scalar_type(), found->first) ? found->second(call) : at::Tensor();
  if (!result.defined()) {
    return false;
  }
  torch::jit::drop(*stack, parameters.size());
  stack->emplace_back(std::move(result));
  return true;
}

uint64_t increment_for(const c10::OperatorHandle& op, int64_t elements) {
  const std::string& name = op.operator_name().name;
  // These reject some of their draws, so CUDA sets a fixed number aside.
  return name == "aten::_standard_gamma" || name == "aten::_sample_dirichlet" ? 10
         : name == "aten::poisson"                                            ? 20
         : name == "aten::binomial"                                           ? 42
         : elements > 0 ? RandomGrid(elements, 4).increment()
                        : 0;
}

}  // namespace devcheck::sim
