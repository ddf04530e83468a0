// The errors that a kernel would raise, and that skipping it must neither lose nor invent.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/zeros.h>

#include "sim/calls/host_ops.h"
#include "sim/calls/views.h"
#include "sim/core/registration.h"
#include "sim/shapes/host_call.h"
#include "sim/storage/pinned_races.h"

namespace devcheck::sim {
namespace {

constexpr int64_t kProbeSize = 3;  // which leaves coordinates and most convolutions' kernels whole

bool is_integer(const Operand& operand) {
  return c10::isIntegralType(operand.tensor->scalar_type(), /*includeBool=*/true) &&
         !is_number(*operand.tensor);
}

}  // namespace

// Meta kernels accept mixes of dtypes that no real one does. This raises for those, by trying the
// CPU's kernel on tiny tensors.
void HostCall::check_dtypes(const Outline& outline) const {
  const auto differs = [&](const Operand& it) {
    return it.tensor->dtype() != operands_[0].tensor->dtype() && !is_number(*it.tensor);
  };
  // Backward kernels and other libraries' may trust their sizes, and LAPACK its pivots.
  const std::string& name = op_.operator_name().name;
  if (outline.has_valid_dtypes || std::ranges::none_of(operands_, differs) ||
      !name.starts_with("aten::") || name.find("backward") != std::string::npos ||
      name.find("linalg") != std::string::npos || name.starts_with("aten::lu_")) {
    return;
  }
  const Computing computing;
  const NoWarnings quiet;
  c10::Stack call = arguments_;
  for (c10::IValue& argument : call) {
    map_tensors(argument, [](const at::Tensor& tensor) {
      c10::DimVector sizes(tensor.sizes());
      std::ranges::transform(
          sizes, sizes.begin(), [](int64_t it) { return std::min(it, kProbeSize); });
      return is_number(tensor) ? tensor : at::zeros(sizes, tensor.options());
    });
  }
  try {
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &call);
  } catch (const c10::Error& error) {
    if (error.msg().find("ype") != std::string::npos ||
        error.msg().find("not implemented for") != std::string::npos) {
      throw;
    }
  }
  outline.has_valid_dtypes = true;
}

void HostCall::check_writes_and_races() const {
  for (const Operand& operand : operands_) {
    const Tensor& tensor = *operand.tensor;
    if (is_written(operand) && (name_ == "copy_" || op_.hasTag(at::Tag::pointwise))) {
      at::assert_no_internal_overlap(tensor);
    }
  }
  // A composite op that is skipped never gets to the ops that would be checked.
  const bool needs_only_sizes =
      name_.ends_with("_like") || name_.starts_with("new_") || name_.starts_with("is_");
  if (is_any_pinned_in_flight() && !needs_only_sizes) {
    check_host_op(rule_, arguments_);
  }
}

// Some Meta kernels broadcast an input that is also the output, which the real ones refuse to.
bool HostCall::grows_in_place(const Outline& outline) const {
  const bool is_also_out = operands_.size() > 1 && is_out(operands_.back()) &&
                           operands_.back().tensor->is_same(*operands_[0].tensor);
  const bool is_in_place = name_.ends_with("_") && !name_.starts_with("resize") &&
                           !operands_.empty() && is_written(operands_[0]);
  return (is_also_out || is_in_place) && outline.results.size() == 1 &&
         outline.results[0].isTensor() &&
         outline.results[0].toTensor().sizes() != operands_[0].tensor->sizes();
}

// As when a placeholder is no probability. Real indices are the program's own.
bool HostCall::may_be_our_fault(const c10::Error& error) const {
  const auto is_made_up_integer = [](const Operand& it) {
    return is_integer(it) && find_made_up(*it.tensor);
  };
  return reads_made_up_ && error.msg().find("memory location") == std::string::npos &&
         (std::ranges::none_of(operands_, is_integer) ||
          std::ranges::any_of(operands_, is_made_up_integer));
}

}  // namespace devcheck::sim
