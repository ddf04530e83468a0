// Choosing the values that a skipped call makes up, so that programs go on as with real ones.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/arange.h>

#include "sim/calls/views.h"
#include "sim/core/registration.h"
#include "sim/shapes/host_call.h"

namespace devcheck::sim {
namespace {

// Selections start this far along, since the tokens that end a text lie at a vocabulary's ends.
constexpr double kFirstChoice = 0.382;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// The one value that stands for all of a tensor's.
Placeholder sample_of(const at::Tensor& tensor) {
  const auto mark = find_made_up(tensor);
  if (tensor.numel() == 0 || tensor.is_complex() || holds_no_numbers(tensor.scalar_type())) {
    return Placeholder::usual(tensor.scalar_type());
  }
  if (mark && (mark->is_unbacked || (mark->placeholder && tensor.nbytes() > largest_computed))) {
    return mark->as(tensor.scalar_type());
  }
  return {tensor.scalar_type(), tensor.as_strided({}, {}).item<double>()};
}

}  // namespace

// Each random fill draws anew, so a loop that rejects some draws ends.
std::optional<double> HostCall::compute_one_element() const {
  static thread_local const at::Generator draws = at::detail::createCPUGenerator(0);
  const NoWarnings quiet;
  c10::Stack call = arguments_;
  try {
    for (c10::IValue& each : call) {
      map_tensors(each, [](const Tensor& it) {
        const Placeholder sample{it.scalar_type(), sample_of(it).value};
        return is_number(it) ? it : full_of(sample, c10::DimVector(it.dim() > 0, 1));
      });
    }
    if (rule_.generator_argument >= 0) {
      call[rule_.generator_argument] = draws;
    }
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &call);
    const bool is_one = call.size() == 1 && call[0].isTensor() && !call[0].toTensor().is_complex();
    return is_one ? std::optional(call[0].toTensor().item<double>()) : std::nullopt;
  } catch (const c10::Error&) {  // the sample is outside the op's domain
    return std::nullopt;
  }
}

Placeholder HostCall::placeholder_for(const Tensor& result) const {
  const c10::ScalarType dtype = result.scalar_type();
  const Placeholder usual = Placeholder::usual(dtype);
  if (operands_.empty() || result.is_complex() || holds_no_numbers(dtype)) {
    return usual;
  }
  const Tensor& first = *operands_[name_ == "copy_"].tensor;
  const Placeholder given = sample_of(first);
  const int64_t each = first.numel() / std::max<int64_t>(result.numel(), 1);
  if (name_ == "histc" || (dtype == at::kLong && is_among(name_, {"sum", "count_nonzero"}))) {
    const bool is_none = first.scalar_type() == at::kBool && given.value == 0;
    return {dtype, is_none ? 0.0 : std::max(static_cast<double>(each / given.period), 1.0)};
  }
  if (is_among(name_, {"scatter", "scatter_"}) && given.value == 0) {  // as one_hot does
    const int64_t ones = std::max<int64_t>(operands_[1].tensor->numel(), 1);
    return {dtype, 1, std::max<int64_t>(first.numel() / ones, 1)};
  }
  const bool is_fill = is_among(name_, {"fill_", "zero_"});
  const bool is_copy = is_among(name_, {"copy_", "_to_copy", "clone", "cat", "repeat"});
  const bool is_draw = rule_.generator_argument >= 0 && name_.ends_with('_');
  const bool stays_sparse = is_copy || is_among(name_, {"gt", "ne", "eq", "mul"});
  const int64_t period = stays_sparse ? given.period : 1;
  if (c10::isIntegralType(dtype, /*includeBool=*/false) && !is_fill && period == 1) {
    return usual;
  }
  std::optional<double> value;
  if (is_fill || is_draw || (!is_copy && op_.hasTag(at::Tag::pointwise))) {
    value = compute_one_element();
  } else if (is_copy || dtype == at::kBool || is_among(name_, {"amax", "amin", "max", "min"})) {
    value = dtype == at::kBool ? given.value != 0 : given.value;
  }
  // Equal samples cancel, and the program may go on to divide by the result.
  const bool is_accident = value == 0 && dtype != at::kBool && !is_fill && !is_copy;
  const Placeholder chosen{dtype, value.value_or(0), period};
  return value && !is_accident && chosen.is_in_range() ? chosen : usual;
}

bool HostCall::is_selection() const {
  return is_among(name_, {"topk", "sort", "argmax", "argmin", "max", "min", "multinomial"}) &&
         operands_[0].tensor->is_floating_point() && find_made_up(*operands_[0].tensor);
}

// Each row takes the indices after its predecessor's, so a router uses every expert. The same call
// always chooses the same, as recomputing a checkpoint needs.
void HostCall::spread_selection() const {
  const Tensor &self = *operands_[0].tensor, &chosen = stack_->back().toTensor();
  if (chosen.scalar_type() != at::kLong || chosen.numel() == 0 || is_unbacked(chosen)) {
    return;
  }
  const at::AutoDispatchBelowADInplaceOrView keeps_its_version;
  const c10::IValue dim = name_ == "multinomial" ? -1 : argument("dim");
  const bool has_dim = dim.isInt() && self.dim() > 0;
  const int64_t size = has_dim ? self.size(dim.toInt()) : self.numel();
  const Tensor rows = has_dim && chosen.dim() == self.dim() ? chosen.movedim(dim.toInt(), -1)
                                                            : chosen.unsqueeze(-1);
  const int64_t width = rows.size(-1), step = width < size ? width : 1;
  const auto first = static_cast<int64_t>(kFirstChoice * static_cast<double>(size));
  const Tensor starts = at::arange(rows.numel() / width, chosen.options()).mul_(step).add_(first);
  rows.copy_(starts.unsqueeze(1)
                 .add(at::arange(width, chosen.options()))
                 .remainder_(size)
                 .view(rows.sizes()));
}

}  // namespace devcheck::sim
