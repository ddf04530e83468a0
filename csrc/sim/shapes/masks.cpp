// Masks in skipped calls. A hollow one is all true or all false.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include "sim/bridge/views.h"
#include "sim/shapes/host_call.h"

namespace devcheck::sim {
namespace {

int64_t count_true(const at::Tensor& mask) {
  if (is_hollow(mask)) {
    return placeholder_value(mask.scalar_type(), *find_made_up(mask)) * mask.numel();
  }
  return mask.count_nonzero().item<int64_t>();
}

}  // namespace

bool HostCall::is_mask(const Operand& operand) const {
  return name_ == "index" && operand.member >= 0 && operand.tensor->scalar_type() == at::kBool;
}

// The Meta kernel cannot count a mask.
c10::Stack HostCall::with_masks_as_indices() const {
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

bool HostCall::skip_data_dependent() {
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

at::Tensor HostCall::small_placeholder(const Tensor& tensor, c10::IntArrayRef sizes) {
  const MadeUp mark = find_made_up(tensor).value_or(MadeUp{});
  return at::full(sizes, placeholder_value(tensor.scalar_type(), mark), tensor.options());
}

// A mask's one value is worked out, so that isnan(x).any() is false and isfinite(x).all() true.
std::optional<int64_t> HostCall::value_of(const Tensor& result) const {
  if (operands_.empty()) {
    return std::nullopt;
  }
  const Tensor& first = *operands_[name_ == "copy_"].tensor;
  const int64_t given =
      placeholder_value(first.scalar_type(), find_made_up(first).value_or(MadeUp{}));
  if (result.scalar_type() == at::kBool && op_.hasTag(at::Tag::pointwise)) {
    c10::Stack call = arguments_;
    for (c10::IValue& argument : call) {
      map_tensors(argument, [](const Tensor& it) {
        return it.dim() == 0 && !is_hollow(it) ? it.clone() : small_placeholder(it, {1});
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

}  // namespace devcheck::sim
