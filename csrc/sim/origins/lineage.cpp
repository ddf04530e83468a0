// Kernels that only watch: they tell the allocators whose descendant a result is.
#include "sim/origins/origins.h"
#include "sim/registration.h"

namespace devcheck::sim {
namespace {

// The argument that decides the result's device: the first tensor that is not a CPU scalar.
const at::Tensor* find_parent(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor* scalar = nullptr;
  for (const c10::IValue& argument : arguments) {
    const bool has_members = argument.isList() && !argument.toListRef().empty();
    const c10::IValue& first = has_members ? argument.toListRef().front() : argument;
    if (first.isTensor() && first.toTensor().defined()) {
      const at::Tensor& tensor = first.toTensor();
      if (tensor.unsafeGetTensorImpl()->is_python_dispatch()) {
        return nullptr;  // asking it anything would run the user's __torch_dispatch__
      }
      if (!tensor.is_cpu() || tensor.dim() > 0) {
        return &tensor;
      }
      scalar = scalar != nullptr ? scalar : &tensor;
    }
  }
  return scalar;
}

void pass_on_root(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const at::Tensor* parent = find_parent(torch::jit::last(*stack, op.schema().arguments().size()));
  std::optional<InheritFrom> inherit;
  if (parent != nullptr) {
    inherit.emplace(*parent);
  }
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  if (const c10::IValue& result = stack->back();
      result.isTensor() &&
      result.toTensor().key_set().has_any(c10::sparse_ks | c10::sparse_csr_ks)) {
    record_assembly(result.toTensor());
  }
}

void notice_foreign(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  op.redispatchBoxed(keys & kAfterBackendSelect, stack);
  const at::Tensor& result = stack->back().toTensor();
  record_foreign(result.unsafeGetTensorImpl()->unsafe_storage(), {current_site()});
}

}  // namespace

void track_lineage(const std::vector<std::string>& functional_ops) {
  // Autograd's kernels exclude this key for the ops that they call, so only the outermost pays.
  constexpr auto kKey = c10::DispatchKey::ADInplaceOrView;
  for (const std::string& name : functional_ops) {
    if (const auto op = find_op(name); op && !op->hasKernelForDispatchKey(kKey)) {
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
