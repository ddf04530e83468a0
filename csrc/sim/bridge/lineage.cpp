// Kernels that only watch: they tell the allocators whose descendant a result is.
#include <ATen/ops/empty_like_ops.h>

#include "sim/core/registration.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

// The argument that decides the result's device: the first tensor that is not a CPU scalar.
class Parent {
 public:
  void consider(const at::Tensor& tensor) {
    if (is_settled_ || !tensor.defined()) {
      return;
    }
    if (tensor.unsafeGetTensorImpl()->is_python_dispatch()) {
      tensor_ = nullptr;  // asking it anything would run the user's __torch_dispatch__
      is_settled_ = true;
      return;
    }
    is_settled_ = !tensor.is_cpu() || tensor.dim() > 0;
    tensor_ = is_settled_ || tensor_ == nullptr ? &tensor : tensor_;
  }

  void consider(const at::Scalar&) {}
  void consider(std::optional<at::MemoryFormat>) {}

  void consider(const c10::IValue& argument) {
    const bool has_members = argument.isList() && !argument.toListRef().empty();
    const c10::IValue& first = has_members ? argument.toListRef().front() : argument;
    if (first.isTensor()) {
      consider(first.toTensor());
    }
  }

  std::optional<InheritFrom> pass_on() const {
    return tensor_ != nullptr ? std::optional<InheritFrom>(std::in_place, *tensor_) : std::nullopt;
  }

 private:
  const at::Tensor* tensor_ = nullptr;
  bool is_settled_ = false;
};

void notice_sparse(const at::Tensor& result) {
  if (result.key_set().has_any(c10::sparse_ks | c10::sparse_csr_ks)) {
    record_assembly(result);
  }
}

void pass_on_root(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  Parent parent;
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    parent.consider(argument);
  }
  const auto inherit = parent.pass_on();
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  if (stack->back().isTensor()) {
    notice_sparse(stack->back().toTensor());
  }
}

// The same for ops of one signature.
template <typename... Args>
class PassOnRoot final : public c10::OperatorKernel {
 public:
  explicit PassOnRoot(const c10::OperatorHandle& op) : op_(op.typed<at::Tensor(Args...)>()) {}

  static bool register_if_it_fits(const c10::OperatorHandle& op, c10::DispatchKey key) {
    static const std::array<c10::TypeKind, sizeof...(Args)> kinds{
        c10::getTypePtr<std::decay_t<Args>>()->kind()...};
    const auto kind = [](const c10::Argument& argument) { return argument.type()->kind(); };
    const auto& results = op.schema().returns();
    const bool fits = results.size() == 1 && kind(results[0]) == c10::TypeKind::TensorType &&
                      std::ranges::equal(op.schema().arguments(), kinds, {}, kind);
    if (fits) {
      register_unboxed<PassOnRoot>(op, key, op);
    }
    return fits;
  }

  at::Tensor operator()(c10::DispatchKeySet keys, Args... arguments) {
    Parent parent;
    (parent.consider(arguments), ...);
    const auto inherit = parent.pass_on();
    at::Tensor result = op_.redispatch(keys & c10::after_ADInplaceOrView_keyset, arguments...);
    notice_sparse(result);
    return result;
  }

 private:
  const c10::TypedOperatorHandle<at::Tensor(Args...)> op_;
};

// Python's bindings call `zeros_like` and its kin below the key of the others.
bool needs_parent_of_like() {
  return !lineage.device && lineage.bridging < 0;
}

void pass_on_root_of_like(
    const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  Parent parent;
  if (needs_parent_of_like()) {
    parent.consider(torch::jit::peek(*stack, 0, op.schema().arguments().size()));
  }
  const auto inherit = parent.pass_on();
  op.redispatchBoxed(keys & kAfterBackendSelect, stack);
}

// The same for the one that every clone calls.
struct PassOnRootOfEmptyLike final : c10::OperatorKernel {
  at::Tensor operator()(
      c10::DispatchKeySet keys, const at::Tensor& self, std::optional<at::ScalarType> dtype,
      std::optional<at::Layout> layout, std::optional<at::Device> device, std::optional<bool> pins,
      std::optional<at::MemoryFormat> format) {
    Parent parent;
    if (needs_parent_of_like()) {
      parent.consider(self);
    }
    const auto inherit = parent.pass_on();
    return at::_ops::empty_like::redispatch(
        keys & kAfterBackendSelect, self, dtype, layout, device, pins, format);
  }
};

void notice_foreign(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  op.redispatchBoxed(keys & kAfterBackendSelect, stack);
  const at::Tensor& result = stack->back().toTensor();
  record_foreign(result.unsafeGetTensorImpl()->unsafe_storage(), new_origin());
}

}  // namespace

void track_lineage(const std::vector<std::string>& functional_ops) {
  // Autograd's kernels exclude this key for the ops that they call, so only the outermost pays.
  constexpr auto kKey = c10::DispatchKey::ADInplaceOrView;
  for (const std::string& name : functional_ops) {
    const auto op = find_op(name);
    if (!op || op->hasKernelForDispatchKey(kKey)) {
      continue;
    }
    if (name == "aten::empty_like") {
      register_unboxed<PassOnRootOfEmptyLike>(*op, c10::DispatchKey::BackendSelect);
    } else if (
        op->schema().name().ends_with("_like") &&
        !op->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect)) {
      register_kernel(
          *op, c10::DispatchKey::BackendSelect,
          c10::KernelFunction::makeFromBoxedFunction<pass_on_root_of_like>());
    }
    // The signatures of the pointwise ops, addmm and clone, which are the most frequent.
    using Tensor = const at::Tensor&;
    using Scalar = const at::Scalar&;
    if (!PassOnRoot<Tensor>::register_if_it_fits(*op, kKey) &&
        !PassOnRoot<Tensor, Tensor>::register_if_it_fits(*op, kKey) &&
        !PassOnRoot<Tensor, Scalar>::register_if_it_fits(*op, kKey) &&
        !PassOnRoot<Tensor, Tensor, Scalar>::register_if_it_fits(*op, kKey) &&
        !PassOnRoot<Tensor, Tensor, Tensor, Scalar, Scalar>::register_if_it_fits(*op, kKey) &&
        !(name == "aten::clone" &&
          PassOnRoot<Tensor, std::optional<at::MemoryFormat>>::register_if_it_fits(*op, kKey))) {
      register_kernel(*op, kKey, c10::KernelFunction::makeFromBoxedFunction<pass_on_root>());
    }
  }
  // from_numpy ends in lift_fresh; loads, pickles and workers' batches end in set_.
  for (const char* name :
       {"aten::lift_fresh", "aten::set_.source_Storage",
        "aten::set_.source_Storage_storage_offset"}) {
    register_kernel(
        find_op(name).value(), c10::DispatchKey::BackendSelect,
        c10::KernelFunction::makeFromBoxedFunction<notice_foreign>());
  }
}

}  // namespace devcheck::sim
