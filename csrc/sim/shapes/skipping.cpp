#include "sim/shapes/skipping.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <cstring>

#include "sim/bridge/views.h"
#include "sim/memory/accounts.h"
#include "sim/shapes/outline.h"
#include "sim/shapes/stand_ins.h"
#include "sim/support/registration.h"

namespace devcheck::sim {
namespace {

using at::Tensor;

bool is_large(const Tensor& tensor) {
  const auto mark = find_made_up(tensor);
  return mark && tensor.nbytes() >
                     (mark->is_hollow ? largest_computed : largest_real(tensor.scalar_type()));
}

bool is_integer(const Operand& operand) {
  return c10::isIntegralType(operand.tensor->scalar_type(), /*includeBool=*/true) &&
         !operand.tensor->unsafeGetTensorImpl()->is_wrapped_number();
}

int64_t count_true(const Tensor& mask) {
  if (is_hollow(mask)) {
    return stand_in_value(mask.scalar_type(), *find_made_up(mask)) * mask.numel();
  }
  return mask.count_nonzero().item<int64_t>();
}

void resize_like(const Tensor& tensor, const Tensor& model) {
  const size_t bytes = at::detail::computeStorageNbytes(
      model.sizes(), model.strides(), tensor.itemsize(), tensor.storage_offset());
  if (const c10::Storage& storage = tensor.storage(); bytes > storage.nbytes()) {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    if (lineage.bridging >= 0) {
      check_could_fit(bytes, lineage.bridging);
    }
    c10::DataPtr larger = lazy_allocator()->allocate(bytes);
    if (!is_hollow(storage) && storage.nbytes() > 0) {
      std::memcpy(larger.get(), storage.data(), storage.nbytes());
    }
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
    if (tensor.storage_offset() == 0 && bytes > largest_computed) {
      set_made_up(storage, MadeUp{.is_hollow = true});
    }
  }
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides());
}

class HostCall {
 public:
  HostCall(const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack)
      : op_(op),
        rule_(rule),
        name_(std::string_view(op.operator_name().name).substr(rule.name.find("::") + 2)),
        stack_(stack),
        base_(stack->size() - rule.parameters.size()),
        arguments_(stack->begin() + base_, stack->end()),
        operands_(find_operands(arguments_)) {
    for (const Operand& operand : operands_) {
      const Tensor& tensor = *operand.tensor;
      const bool is_replaced =
          operand.argument == 0 && replaces_self() && fills_its_storage(tensor);
      reads_made_up_ |= !is_replaced && !is_out(operand) && find_made_up(tensor);
      // Token ids and the like become real again when they are overwritten.
      const bool may_recover = is_replaced && tensor.nbytes() <= largest_real(tensor.scalar_type());
      has_large_ |= is_written(operand) && is_hollow(tensor) ? !may_recover
                                                             : !is_replaced && is_large(tensor);
    }
  }

  void run(c10::function_ref<void()> kernel) {
    const Computing computing;
    if (reads_made_up_ && shows_values()) {
      count_read(rule_.name);
    }
    if (has_large_ && skip_data_dependent()) {
      return;
    }
    const bool may_skip = has_large_ || reads_made_up_ || lineage.bridging >= 0;
    const auto outline = may_skip ? outline_of(op_, with_masks_as_indices()) : nullptr;
    if (outline != nullptr && !grows_in_place(*outline) && (has_large_ || makes_large(*outline))) {
      check_dtypes(op_, arguments_, *outline);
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
      check_dtypes(op_, arguments_, *outline);
      skip(*outline);
    }
  }

 private:
  bool is_written(const Operand& operand) const {
    return rule_.writes(arguments_, operand.argument);
  }
  bool is_out(const Operand& operand) const {
    return op_.schema().arguments()[operand.argument].is_out();
  }
  bool replaces_self() const { return name_ == "copy_" || name_ == "fill_" || name_ == "zero_"; }

  // As when a stand-in is no probability. Real indices are the program's own.
  bool may_be_our_fault(const c10::Error& error) const {
    const auto is_made_up_integer = [](const Operand& it) {
      return is_integer(it) && find_made_up(*it.tensor);
    };
    return reads_made_up_ && error.msg().find("memory location") == std::string::npos &&
           (std::ranges::none_of(operands_, is_integer) ||
            std::ranges::any_of(operands_, is_made_up_integer));
  }

  // Token ids and labels are usually real, and often outside the vocabulary.
  void check_indices() const {
    const bool is_loss = name_ == "nll_loss_forward";
    if (!is_loss && name_ != "index_select" && name_ != "gather") {
      return;
    }
    const Tensor &self = arguments_[0].toTensor(), &given = arguments_[is_loss ? 1 : 2].toTensor();
    if (find_made_up(given) || self.dim() == 0 || !is_integer({&given})) {
      return;
    }
    const Tensor indices = is_loss ? given.masked_select(given.ne(arguments_[4].toInt())) : given;
    const int64_t size = self.size(is_loss ? -1 : arguments_[1].toInt());
    for (const Tensor& extreme :
         indices.numel() > 0 ? std::vector{indices.min(), indices.max()} : std::vector<Tensor>()) {
      const auto index = extreme.item<int64_t>();
      TORCH_CHECK_INDEX(
          0 <= index && index < size, is_loss ? "Target " : "index ", index,
          " is out of bounds for a dimension of size ", size);
    }
  }

  void check_writes_and_races() const {
    for (const Operand& operand : operands_) {
      const Tensor& tensor = *operand.tensor;
      if (is_written(operand) && (name_ == "copy_" || op_.hasTag(at::Tag::pointwise))) {
        at::assert_no_internal_overlap(tensor);
      }
      // Pinned memory that is in flight notices only a real access.
      if (!is_behind_door() && tensor.numel() > 0 && is_guarded(tensor.const_data_ptr())) {
        auto* first = static_cast<volatile char*>(const_cast<void*>(tensor.const_data_ptr()));
        const char byte = *first;
        if (is_written(operand)) {
          *first = byte;
        }
      }
    }
  }

  bool shows_values() const {
    const bool is_download = name_ == "copy_" && lineage.bridging < 0 && is_behind_door() &&
                             std::string_view(Door::outermost()->op()) == "aten::copy_";
    return rule_.wait == OpWait::kAlways || name_ == "equal" || is_download ||
           std::ranges::any_of(operands_, [&](const Operand& it) {
             return is_mask(it) && find_made_up(*it.tensor);
           });
  }

  bool is_mask(const Operand& operand) const {
    return name_ == "index" && operand.member >= 0 && operand.tensor->scalar_type() == at::kBool;
  }

  bool makes_large(const Outline& outline) const {
    return std::ranges::any_of(find_operands(outline.results), [&](const Operand& result) {
      const Tensor& tensor = *result.tensor;
      const bool is_argument = op_.schema().returns()[result.argument].alias_info() != nullptr;
      const size_t most = largest_real(tensor.scalar_type());
      return (is_argument ? tensor.nbytes() : tensor.storage().nbytes()) > most;
    });
  }

  // Some Meta kernels broadcast an input that is also the output, which the real ones refuse to.
  bool grows_in_place(const Outline& outline) const {
    const bool is_also_out = operands_.size() > 1 && is_out(operands_.back()) &&
                             operands_.back().tensor->is_same(*operands_[0].tensor);
    const bool is_in_place = name_.ends_with("_") && !name_.starts_with("resize") &&
                             !operands_.empty() && is_written(operands_[0]);
    return (is_also_out || is_in_place) && outline.results.size() == 1 &&
           outline.results[0].isTensor() &&
           outline.results[0].toTensor().sizes() != operands_[0].tensor->sizes();
  }

  // The Meta kernel cannot count a mask.
  c10::Stack with_masks_as_indices() const {
    c10::Stack call = arguments_;
    if (std::ranges::any_of(operands_, [&](const Operand& it) { return is_mask(it); })) {
      c10::List<std::optional<Tensor>> indices;
      for (const c10::IValue& index : call[1].toListRef()) {
        const Tensor given = index.isTensor() ? index.toTensor() : Tensor();
        if (!given.defined() || given.scalar_type() != at::kBool) {
          indices.push_back(given.defined() ? std::optional(given) : std::nullopt);
          continue;
        }
        const Tensor places = at::empty({}, at::kLong).expand({count_true(given)});
        for (int64_t dim = 0; dim < given.dim(); ++dim) {
          const auto own = static_cast<int64_t>(indices.size());
          if (own >= call[0].toTensor().dim() || call[0].toTensor().size(own) != given.size(dim)) {
            return arguments_;  // for the CPU's kernel to refuse
          }
          indices.push_back(places);
        }
      }
      call[1] = indices;
    }
    return call;
  }

  bool skip_data_dependent() {
    const Tensor& self = *operands_[0].tensor;
    c10::IValue result;
    if (rule_.name == "aten::equal") {
      result = self.sizes() == operands_[1].tensor->sizes();
    } else if (rule_.name == "aten::nonzero") {
      result = make_up(at::kLong, {count_true(self), self.dim()});
    } else if (
        rule_.name == "aten::masked_select" && operands_[1].tensor->scalar_type() == at::kBool) {
      const Tensor& mask = *operands_[1].tensor;
      const int64_t all = c10::multiply_integers(at::infer_size(self.sizes(), mask.sizes()));
      result = make_up(self.scalar_type(), {all == 0 ? 0 : all / mask.numel() * count_true(mask)});
    } else {
      return false;
    }
    stack_->resize(base_);
    stack_->push_back(std::move(result));
    return true;
  }

  // Small parts of hollow tensors are read as stand-ins.
  void compute(c10::function_ref<void()> kernel) {
    for (size_t i = 0; reads_made_up_ && i < arguments_.size(); ++i) {
      map_tensors((*stack_)[base_ + i], [&](const Tensor& tensor) {
        const bool stays = rule_.writes(arguments_, i) || !is_hollow(tensor) || is_large(tensor);
        return stays ? tensor : small_stand_in(tensor, tensor.sizes());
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
      if (returned.name() == "info" && reads_made_up_) {  // stand-ins make a singular matrix
        overwrite_with_stand_in(*result.tensor);
      }
    }
  }

  void mark(const Tensor& tensor) const {
    if (!tensor.has_storage() || (!reads_made_up_ && has_large_)) {
      return;
    }
    const bool stays_hollow = has_large_ && is_hollow(tensor);
    set_made_up(
        tensor.storage(), reads_made_up_ ? std::optional(MadeUp{stays_hollow}) : std::nullopt);
    // Equal stand-ins give 0/0, and a program may stop at a NaN.
    if (reads_made_up_ && tensor.nbytes() <= largest_computed && tensor.is_floating_point() &&
        tensor.itemsize() > 1 && tensor.is_non_overlapping_and_dense()) {
      const at::AutoDispatchBelowADInplaceOrView keeps_its_version;
      tensor.nan_to_num_(1, INFINITY, -INFINITY);
    }
  }

  static Tensor small_stand_in(const Tensor& tensor, c10::IntArrayRef sizes) {
    const MadeUp mark = find_made_up(tensor).value_or(MadeUp{});
    return at::full(sizes, stand_in_value(tensor.scalar_type(), mark), tensor.options());
  }

  // A mask's one value is worked out, so that isnan(x).any() is false and isfinite(x).all() true.
  std::optional<int64_t> value_of(const Tensor& result) const {
    if (operands_.empty()) {
      return std::nullopt;
    }
    const Tensor& first = *operands_[name_ == "copy_"].tensor;
    const int64_t given =
        stand_in_value(first.scalar_type(), find_made_up(first).value_or(MadeUp{}));
    if (result.scalar_type() == at::kBool && op_.hasTag(at::Tag::pointwise)) {
      c10::Stack call = arguments_;
      for (c10::IValue& argument : call) {
        map_tensors(argument, [](const Tensor& it) {
          return it.dim() == 0 && !is_hollow(it) ? it.clone() : small_stand_in(it, {1});
        });
      }
      op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &call);
      return call[0].toTensor().item<bool>();
    }
    if (result.scalar_type() == at::kBool) {
      return name_ == "fill_" && arguments_[1].isScalar() ? arguments_[1].toScalar().toBool()
                                                          : name_ != "zero_" && given;
    }
    if (result.scalar_type() == at::kLong && (name_ == "sum" || name_ == "count_nonzero")) {
      const int64_t each = first.numel() / std::max<int64_t>(result.numel(), 1);
      return first.scalar_type() == at::kBool ? given * each : each;
    }
    return std::nullopt;
  }

  void skip(const Outline& outline) {
    const Operands after = find_operands(outline.arguments);
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Tensor& tensor = *operands_[i].tensor;
      if (!is_written(operands_[i])) {
        continue;
      }
      if (after.size() == operands_.size() &&
          (after[i].tensor->sizes() != tensor.sizes() || name_.starts_with("resize"))) {
        resize_like(tensor, *after[i].tensor);
      }
      const bool is_replaced = is_out(operands_[i]) || replaces_self();
      if (is_replaced || (is_hollow(tensor) && op_.hasTag(at::Tag::pointwise))) {
        overwrite_with_stand_in(tensor, value_of(tensor));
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

  const c10::IValue& argument_with(const c10::AliasInfo& alias) const {
    const auto& parameters = op_.schema().arguments();
    const auto found = std::ranges::find_if(parameters, [&](const c10::Argument& it) {
      return it.alias_info() != nullptr && it.alias_info()->beforeSets() == alias.beforeSets();
    });
    return arguments_.at(found - parameters.begin());
  }

  c10::IValue made_up(c10::IValue result) const {
    map_tensors(result, [&](const Tensor& model) {
      const bool keeps_strides = model.is_non_overlapping_and_dense() || operands_.empty();
      return make_up(
          model.scalar_type(), model.sizes(),
          keeps_strides ? c10::OptionalIntArrayRef(model.strides()) : std::nullopt,
          value_of(model));
    });
    return result;
  }

  const c10::OperatorHandle& op_;
  const Rule& rule_;
  const std::string_view name_;  // without namespace or overload
  c10::Stack* const stack_;
  const size_t base_;
  const c10::Stack arguments_;
  const Operands operands_;
  bool reads_made_up_ = false;
  bool has_large_ = false;
};

class SkippingKernel final : public c10::OperatorKernel {
 public:
  SkippingKernel(const c10::OperatorHandle& op, const Rule& rule)
      : rule_(rule), kernel_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    run_or_skip(op, rule_, stack, [&] { kernel_.callBoxed(op, keys, stack); });
  }

 private:
  const Rule& rule_;
  const c10::SafeKernelFunction kernel_;
};

}  // namespace

void run_or_skip(
    const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack,
    c10::function_ref<void()> kernel) {
  const auto is_made_up = [](const Operand& it) { return find_made_up(*it.tensor).has_value(); };
  const auto is_dense = [](const Operand& it) { return !has_parts(*it.tensor); };
  if (Computing::is_on) {
    return kernel();
  }
  const Operands operands = find_operands(torch::jit::last(*stack, rule.parameters.size()));
  if (std::ranges::all_of(operands, is_dense) &&
      (lineage.bridging >= 0 || std::ranges::any_of(operands, is_made_up))) {
    return HostCall(op, rule, stack).run(kernel);
  }
  kernel();
}

void skip_when_large(const c10::OperatorHandle& op, const Rule& rule) {
  using c10::DispatchKey;
  const bool is_view = std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  const bool has_kernel =
      op.hasKernelForDispatchKey(DispatchKey::CPU) ||
      op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
      op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
  const bool has_no_work = rule.name.starts_with("aten::set_") || rule.name.ends_with("zerotensor");
  if (has_kernel && !is_view && !has_no_work) {
    register_functor<SkippingKernel>(op, DispatchKey::CPU, op, rule);
  }
}

}  // namespace devcheck::sim
