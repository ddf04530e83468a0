#include "sim/shapes/host_call.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include <cstring>

#include "sim/calls/views.h"
#include "sim/storage/accounts.h"

namespace devcheck::sim {
namespace {

bool is_large(const at::Tensor& tensor) {
  const auto mark = find_made_up(tensor);
  return mark && tensor.nbytes() >
                     (mark->is_unbacked ? largest_computed : largest_real(tensor.scalar_type()));
}

void resize_like(const at::Tensor& tensor, const at::Tensor& model) {
  const size_t bytes = at::detail::computeStorageNbytes(
      model.sizes(), model.strides(), tensor.itemsize(), tensor.storage_offset());
  if (const c10::Storage& storage = tensor.storage(); bytes > storage.nbytes()) {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    if (lineage.bridging >= 0) {
      check_could_fit(bytes, lineage.bridging);
    }
    c10::DataPtr larger = lazy_allocator()->allocate(bytes);
    if (!is_unbacked(storage) && storage.nbytes() > 0) {
      std::memcpy(larger.get(), storage.data(), storage.nbytes());
    }
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
    if (tensor.storage_offset() == 0 && bytes > largest_computed) {
      set_made_up(storage, MadeUp{.is_unbacked = true});
    }
  }
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides());
}

}  // namespace

HostCall::HostCall(const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack)
    : op_(op),
      rule_(rule),
      name_(std::string_view(op.operator_name().name).substr(rule.name.find("::") + 2)),
      stack_(stack),
      base_(stack->size() - rule.parameters.size()),
      arguments_(stack->begin() + base_, stack->end()),
      operands_(find_operands(arguments_)) {
  for (const Operand& operand : operands_) {
    const Tensor& tensor = *operand.tensor;
    const bool is_replaced = operand.argument == 0 && replaces_self() && fills_its_storage(tensor);
    reads_made_up_ |= !is_replaced && !is_out(operand) && find_made_up(tensor);
    // LAPACK would follow made-up pivots out of bounds.
    has_large_ |= rule.parameters[operand.argument].name.ends_with("pivots") && !is_out(operand) &&
                  find_made_up(tensor);
    // Token ids and the like become real again when they are overwritten.
    const bool may_recover = is_replaced && tensor.nbytes() <= largest_real(tensor.scalar_type());
    has_large_ |= is_written(operand) && is_unbacked(tensor) ? !may_recover
                                                             : !is_replaced && is_large(tensor);
  }
}

void HostCall::run(c10::function_ref<void()> kernel) {
  const Computing computing;
  if (reads_made_up_ && shows_values()) {
    report_read();
  }
  const bool selects = reads_made_up_ && is_selection();
  compute_or_skip(kernel);
  if (selects) {
    spread_selection();
  }
}

c10::IValue HostCall::argument(const char* name) const {
  const auto position = op_.schema().argumentIndexWithName(name);
  return position ? arguments_[*position] : c10::IValue();
}

void HostCall::compute_or_skip(c10::function_ref<void()> kernel) {
  if (has_large_ && skip_data_dependent()) {
    return;
  }
  const bool may_skip = has_large_ || reads_made_up_ || lineage.bridging >= 0;
  const auto outline = may_skip ? outline_of(op_, with_masks_as_indices()) : nullptr;
  if (outline != nullptr && !grows_in_place(*outline) && (has_large_ || makes_large(*outline))) {
    check_dtypes(*outline);
    check_indices();
    check_writes_and_races();
    return skip(*outline);
  }
  try {
    compute(kernel);
  } catch (const c10::Error& error) {
    if (outline == nullptr || grows_in_place(*outline) || !may_be_our_fault(error)) {
      throw;
    }
    check_dtypes(*outline);
    check_indices();
    skip(*outline);
  }
}

bool HostCall::is_written(const Operand& operand) const {
  return rule_.writes(arguments_, operand.argument);
}

bool HostCall::is_out(const Operand& operand) const {
  return op_.schema().arguments()[operand.argument].is_out();
}

bool HostCall::shows_values() const {
  const bool is_download = name_ == "copy_" && lineage.bridging < 0 && is_in_scope() &&
                           std::string_view(AccessScope::outermost()->op()) == "aten::copy_";
  return rule_.wait == OpWait::kAlways || name_ == "equal" || is_download ||
         std::ranges::any_of(
             operands_, [&](const Operand& it) { return is_mask(it) && find_made_up(*it.tensor); });
}

bool HostCall::makes_large(const Outline& outline) const {
  return std::ranges::any_of(find_operands(outline.results), [&](const Operand& result) {
    const Tensor& tensor = *result.tensor;
    const bool is_argument = op_.schema().returns()[result.argument].alias_info() != nullptr;
    const size_t most = largest_real(tensor.scalar_type());
    return (is_argument ? tensor.nbytes() : tensor.storage().nbytes()) > most;
  });
}

// Small parts of unbacked tensors are read as placeholders.
void HostCall::compute(c10::function_ref<void()> kernel) {
  for (size_t i = 0; reads_made_up_ && i < arguments_.size(); ++i) {
    map_tensors((*stack_)[base_ + i], [&](const Tensor& tensor) {
      const bool stays = rule_.writes(arguments_, i) || !is_unbacked(tensor) || is_large(tensor);
      return stays ? tensor
                   : full_of(find_made_up(tensor)->as(tensor.scalar_type()), tensor.sizes());
    });
  }
  kernel();
  for (const Operand& operand : operands_) {
    if (is_written(operand) && (reads_made_up_ || fills_its_storage(*operand.tensor))) {
      mark(*operand.tensor);
    }
  }
  for (const Operand& result : find_operands(c10::ArrayRef(*stack_).slice(base_))) {
    const c10::Argument& returned = op_.schema().returns()[result.argument];
    if (returned.alias_info() == nullptr && reads_made_up_) {
      mark(*result.tensor);
    }
    if (returned.name() == "info" && reads_made_up_) {  // placeholders make a singular matrix
      overwrite_with(Placeholder::usual(result.tensor->scalar_type()), *result.tensor);
    }
  }
}

void HostCall::mark(const Tensor& tensor) const {
  if (!tensor.has_storage() || (!reads_made_up_ && has_large_)) {
    return;
  }
  const bool stays_unbacked = has_large_ && is_unbacked(tensor);
  set_made_up(
      tensor.storage(), reads_made_up_ ? std::optional(MadeUp{stays_unbacked}) : std::nullopt);
  // Equal placeholders give 0/0, and a program may stop at a NaN.
  if (reads_made_up_ && !tensor.is_nested() && tensor.nbytes() <= largest_computed &&
      tensor.is_floating_point() && tensor.itemsize() > 1 &&
      tensor.is_non_overlapping_and_dense()) {
    const at::AutoDispatchBelowADInplaceOrView keeps_its_version;
    tensor.nan_to_num_(1, INFINITY, -INFINITY);
  }
}

void HostCall::skip(const Outline& outline) {
  const Operands after = find_operands(outline.arguments);
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Tensor& tensor = *operands_[i].tensor;
    if (!is_written(operands_[i])) {
      continue;
    }
    if (after.size() == operands_.size() &&
        (after[i].tensor->sizes() != tensor.sizes() || name_.starts_with("resize"))) {
      // Some Meta kernels make an `out` contiguous, where TensorIterator follows its first input.
      const Tensor &first = *operands_[0].tensor, &model = *after[i].tensor;
      const bool follows = op_.hasTag(at::Tag::pointwise) && first.sizes() == model.sizes() &&
                           first.is_non_overlapping_and_dense() && !first.is_contiguous();
      resize_like(tensor, follows ? first : model);
    }
    const bool is_replaced = is_out(operands_[i]) || replaces_self();
    if (is_replaced || is_unbacked(tensor)) {
      overwrite_with(placeholder_for(tensor), tensor);
    } else if (!find_made_up(tensor)) {
      set_made_up(tensor.storage());  // so a flag such as GradScaler's stays as it is
    }
  }
  stack_->resize(base_);
  for (size_t i = 0; i < outline.results.size(); ++i) {
    const c10::AliasInfo* alias = op_.schema().returns()[i].alias_info();
    stack_->push_back(alias != nullptr ? argument_with(*alias) : made_up(outline.results[i]));
  }
}

const c10::IValue& HostCall::argument_with(const c10::AliasInfo& alias) const {
  const auto& parameters = op_.schema().arguments();
  const auto found = std::ranges::find_if(parameters, [&](const c10::Argument& it) {
    return it.alias_info() != nullptr && it.alias_info()->beforeSets() == alias.beforeSets();
  });
  return arguments_.at(found - parameters.begin());
}

c10::IValue HostCall::made_up(c10::IValue result) const {
  map_tensors(result, [&](const Tensor& model) {
    const bool keeps_strides = model.is_non_overlapping_and_dense() || operands_.empty();
    return make_up(
        placeholder_for(model), model.sizes(),
        keeps_strides ? c10::OptionalIntArrayRef(model.strides()) : std::nullopt,
        is_selection() ? largest_real(model.scalar_type()) : largest_computed);
  });
  return result;
}

}  // namespace devcheck::sim
