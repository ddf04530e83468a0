#include "sim/bridge/plain.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>

#include "sim/access/timing.h"
#include "sim/bridge/kernels.h"
#include "sim/calls/first_calls.h"
#include "sim/calls/limits.h"
#include "sim/calls/temporaries.h"
#include "sim/calls/views.h"
#include "sim/core/devices.h"
#include "sim/core/registration.h"
#include "sim/flaws/shadows.h"
#include "sim/flaws/traits.h"
#include "sim/numerics/variations.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/tensor_origins.h"
#include "sim/storage/workspaces.h"

namespace devcheck::sim {
namespace {

struct PlainKernel : c10::OperatorKernel {
  const c10::OperatorHandle op;
  const Rule& rule;  // which `boxed` keeps alive
  const uint64_t judged_dtypes;
  const c10::KernelFunction boxed;

  PlainKernel(
      const c10::OperatorHandle& op, const Rule& rule, const Verdicts& verdicts,
      const c10::KernelFunction& boxed)
      : op(op), rule(rule), judged_dtypes(verdicts.uniform_dtypes()), boxed(boxed) {}

  bool takes(c10::ScalarType dtype) const {
    return (judged_dtypes >> static_cast<int>(dtype) & 1) == 0 && !is_anyone_rerunning() &&
           !in_bad_fork() && !at::globalContext().deterministicAlgorithms();
  }
};

template <typename Result, typename Self, typename... Rest>
class Plain final : public PlainKernel {
 public:
  using PlainKernel::PlainKernel;

  static bool fits(const c10::FunctionSchema& schema) {
    const std::array kinds{
        c10::TypeKind::TensorType, c10::getTypePtr<std::decay_t<Rest>>()->kind()...};
    const auto kind = [](const c10::Argument& argument) { return argument.type()->kind(); };
    const auto& results = schema.returns();
    return std::ranges::equal(schema.arguments(), kinds, {}, kind) && results.size() == 1 &&
           kind(results[0]) == c10::TypeKind::TensorType && schema.is_mutable() == kIsInPlace &&
           (schema.arguments()[0].alias_info() != nullptr) == kIsInPlace;
  }

  Result operator()(c10::DispatchKeySet keys, Self self, Rest... rest) {
    size_t position = 0;
    if (is_timing || !(is_plain_cuda(self) && limits::is_modest(self) &&
                       takes(self.scalar_type()) && (goes_with(self, rest, ++position) && ...) &&
                       (!is_product_ || (needs_no_copy(self) && (needs_no_copy(rest) && ...) &&
                                         !has_gpu_numerics)) &&
                       needs_no_following(self, rest...))) {
      return boxed.call<Result, Self, Rest...>(op, keys, self, rest...);
    }
    intercept_new_ops();
    const c10::Device device = self.device();
    AccessScope scope(rule.label, device);
    if (scope.is_outermost()) {
      scope.declare(self, kIsInPlace ? Use::kWrite : Use::kRead);
      (declare_read(scope, self, rest), ...);
    }
    at::Tensor view = kIsInPlace ? host_view(scope, self) : host_view_to_read(scope, self);
    if constexpr (kIsInPlace) {
      run(device, view, on_host(scope, self, view, rest)...);
      scope.close();
      return self;
    } else {
      std::optional<InheritFrom> inherit;
      if (lineage.device != device) {
        inherit.emplace(self);
      }
      at::Tensor result = run(device, view, on_host(scope, self, view, rest)...);
      if (result.use_count() > 1 || result.storage().use_count() > 1) {  // it may be an argument
        result = boxed.call<Result, Self, Rest...>(op, keys, self, rest...);
      } else {
        move_to_device(result, adopt(result.storage(), device.index()));
        if (is_product_ && result.numel() > 0) {
          start_blas(device.index(), /*is_certain=*/false);  // no capture is under way
          use_blas(device.index());
        }
      }
      if (scope.is_outermost()) {
        scope.declare_result(result);
      }
      scope.close();
      return result;
    }
  }

 private:
  static constexpr bool kIsInPlace = std::is_reference_v<Result>;

  bool goes_with(const at::Tensor& self, const at::Tensor& other, size_t position) const {
    if (is_plain_cuda(other)) {
      return other.dtype() == self.dtype() && other.device() == self.device() &&
             limits::is_modest(other);
    }
    return is_number(other) && other.is_cpu() && rule.parameters[position].role == Role::kScalar &&
           self.is_floating_point() && !other.is_complex() && sizeof...(Rest) <= 2;
  }
  bool goes_with(const at::Tensor&, const at::Scalar& number, size_t position) const {
    return static_cast<int>(position) != rule.beta_argument || !number.equal(0);
  }
  bool goes_with(const at::Tensor&, const auto&, size_t) const { return true; }

  // Filling all of a tensor ends its marks, which the scope sees to.
  bool needs_no_following(const at::Tensor& self, Rest... rest) const {
    const bool may_overflow = self.scalar_type() == at::kHalf && !overwrites_ && is_checking_values;
    return !may_overflow && (is_unmarked(rest) && ...) &&
           (is_unmarked(self) || (overwrites_ && fills_its_storage(self)));
  }
  static bool is_unmarked(const at::Tensor& tensor) { return !has_marks(tensor); }
  static bool is_unmarked(const auto&) { return true; }

  static bool needs_no_copy(const at::Tensor& tensor) { return suits_blas(tensor); }
  static bool needs_no_copy(const auto&) { return true; }

  static void declare_read(AccessScope& scope, const at::Tensor& self, const at::Tensor& tensor) {
    if (tensor.is_cuda() && !tensor.is_same(self)) {
      scope.declare(tensor, Use::kRead);
    }
  }
  static void declare_read(AccessScope&, const at::Tensor&, const auto&) {}

  // Kernels tell an in-place call by its arguments' identity.
  static at::Tensor on_host(
      const AccessScope& scope, const at::Tensor& self, const at::Tensor& view,
      const at::Tensor& other) {
    return other.is_same(self) ? view : other.is_cuda() ? host_view_to_read(scope, other) : other;
  }
  static const auto& on_host(
      const AccessScope&, const at::Tensor&, const at::Tensor&, const auto& value) {
    return value;
  }

  Result run(c10::Device device, Self view, Rest... rest) const {
    const Bridging bridging(device.index());
    return typed_.redispatch(c10::DispatchKeySet(c10::DispatchKey::CPU), view, rest...);
  }

  const bool overwrites_ = FlawTraits(rule.name).overwrites_self;
  const bool is_product_ = rule.name.ends_with("mm");
  const c10::TypedOperatorHandle<Result(Self, Rest...)> typed_ = op.typed<Result(Self, Rest...)>();
};

struct PlainEmpty final : PlainKernel {
  using PlainKernel::PlainKernel;

  at::Tensor operator()(
      c10::DispatchKeySet keys, c10::SymIntArrayRef sizes, std::optional<at::ScalarType> dtype,
      std::optional<at::Layout> layout, std::optional<at::Device> device, std::optional<bool> pins,
      std::optional<at::MemoryFormat> format) {
    const auto plain_sizes = c10::asIntArrayRefSlowOpt(sizes);
    if (!(plain_sizes && dtype && takes(*dtype) &&
          device == c10::Device(c10::kCUDA, current_device()) && !pins.value_or(false))) {
      return boxed.call<
          at::Tensor, c10::SymIntArrayRef, decltype(dtype), decltype(layout), decltype(device),
          decltype(pins), decltype(format)>(op, keys, sizes, dtype, layout, device, pins, format);
    }
    AccessScope scope(rule.label, *device);
    at::Tensor result = at::detail::empty_generic(
        *plain_sizes, device_allocator(), c10::DispatchKeySet(c10::DispatchKey::CUDA), *dtype,
        format);
    if (is_checking_values && scope.is_outermost()) {
      mark_unwritten(result);
    }
    scope.close();
    return result;
  }
};

}  // namespace

bool register_plain(
    const c10::OperatorHandle& op, const Rule& rule, const Verdicts& verdicts, bool is_pointwise,
    const c10::KernelFunction& boxed) {
  const auto register_as = [&]<typename Kernel>(bool fits) {
    if (fits) {
      register_unboxed<Kernel>(op, c10::DispatchKey::CUDA, op, rule, verdicts, boxed);
    }
    return fits;
  };
  const auto try_as = [&]<typename... Signature>() {
    using Kernel = Plain<Signature...>;
    return register_as.operator()<Kernel>(Kernel::fits(op.schema()));
  };
  using at::Tensor;
  using In = const Tensor&;
  using Number = const at::Scalar&;
  // A copy within one device never waits.
  const bool is_copy = rule.name == "aten::copy_";
  constexpr std::array kOthers{"aten::mm", "aten::bmm", "aten::addmm", "aten::zero_"};
  if (!is_copy && (rule.may_wait || rule.divides || rule.layout != Layout::kAsOnCpu ||
                   !(is_pointwise || std::count(kOthers.begin(), kOthers.end(), rule.name) > 0))) {
    return register_as.operator()<PlainEmpty>(rule.name == "aten::empty.memory_format");
  }
  return try_as.operator()<Tensor, In>() || try_as.operator()<Tensor, In, In>() ||
         try_as.operator()<Tensor, In, In, Number>() ||
         try_as.operator()<Tensor, In, In, In, Number, Number>() ||
         try_as.operator()<Tensor&, Tensor&>() || try_as.operator()<Tensor&, Tensor&, In, bool>() ||
         try_as.operator()<Tensor&, Tensor&, In, Number>();
}

}  // namespace devcheck::sim
