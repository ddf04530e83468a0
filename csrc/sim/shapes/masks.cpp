// Masks in skipped calls, and the sizes that follow from them.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>

#include "sim/calls/views.h"
#include "sim/shapes/host_call.h"

namespace devcheck::sim {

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
    result = make_up(Placeholder::usual(at::kLong), {count_true(self), self.dim()});
  } else if (
      rule_.name == "aten::masked_select" && operands_[1].tensor->scalar_type() == at::kBool) {
    const Tensor& mask = *operands_[1].tensor;
    const int64_t all = c10::multiply_integers(at::infer_size(self.sizes(), mask.sizes()));
    result = make_up(
        Placeholder::usual(self.scalar_type()),
        {all == 0 ? 0 : all / mask.numel() * count_true(mask)});
  } else {
    return false;
  }
  stack_->resize(base_);
  stack_->push_back(std::move(result));
  return true;
}

void HostCall::report_read() const {
  if (!op_.hasTag(at::Tag::dynamic_output_shape)) {
    return report_made_up_value(rule_.name);
  }
  for (const Operand& operand : operands_) {
    const Tensor& tensor = *operand.tensor;
    const bool selects = name_ == "nonzero" || is_mask(operand) ||
                         (name_ == "masked_select" && operand.argument == 1);
    if (selects && find_made_up(tensor)) {
      return report_made_up_size(rule_.name, count_true(tensor), tensor.numel());
    }
  }
  // Such as `unique`, which finds one value in an unbacked tensor.
  if (const Tensor& self = *operands_[0].tensor; name_ != "masked_select" && is_unbacked(self)) {
    return report_made_up_size(rule_.name, 0, self.numel());
  }
  report_made_up_value(rule_.name);
}

}  // namespace devcheck::sim
