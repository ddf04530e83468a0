// Finding the op that first makes inf or NaN for want of float16's range: the same call in float32
// would not have. It overflows, or it meets a zero that an earlier op's underflow has left.
#include "sim/calls/conditions.h"
#include "sim/calls/views.h"
#include "sim/core/registration.h"
#include "sim/flaws/followed_call.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

constexpr double kLostInHalf = 0x1p-25;  // this and anything smaller rounds to 0
constexpr float kMasked = -100;          // whose exponential is 0 in float32 too

struct Tally {
  int64_t non_finite = 0, zeros = 0, masked = 0;
};

template <typename Bits>
Tally tally_bits(const Bits* bits, int64_t count, Bits infinity, Bits masked) {
  constexpr int64_t kPiece = 1 << 14;  // so that the counts fit the lanes
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max(), kSign = ~kMagnitude;
  const Bits least_masked = masked ^ kSign;
  Tally total;
  for (; count > 0; bits += kPiece, count -= kPiece) {
    const int64_t length = std::min(count, kPiece);
    Bits non_finite = 0, zeros = 0, low = 0;
#pragma omp simd reduction(+ : non_finite, zeros, low)
    for (int64_t i = 0; i < length; ++i) {
      const Bits magnitude = bits[i] & kMagnitude;
      non_finite += magnitude >= infinity;
      zeros += magnitude == 0;
      low += static_cast<Bits>(bits[i] ^ kSign) >= least_masked;
    }
    total = {total.non_finite + non_finite, total.zeros + zeros, total.masked + low};
  }
  return total;
}

// Of a tensor on the host.
Tally tally(const at::Tensor& values) {
  const at::ScalarType dtype = values.scalar_type();
  if (dtype != at::kHalf && dtype != at::kFloat) {
    // A double beyond float32's range is no fault of float16's.
    return values.is_complex() || values.is_quantized() ? Tally{} : tally(values.to(at::kFloat));
  }
  const at::Tensor dense = values.is_non_overlapping_and_dense() ? values : values.contiguous();
  const void* data = dense.const_data_ptr();
  return dtype == at::kHalf ? tally_bits<int16_t>(
                                  static_cast<const int16_t*>(data), dense.numel(), 0x7C00,
                                  static_cast<int16_t>(c10::Half(kMasked).x))
                            : tally_bits<int32_t>(
                                  static_cast<const int32_t*>(data), dense.numel(), 0x7F800000,
                                  std::bit_cast<int32_t>(kMasked));
}

double lost_guard(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    const double number =
        argument.isList() ? lost_guard(argument.toListRef()) : host_number(argument).value_or(0);
    if (number > 0 && number <= kLostInHalf) {
      return number;
    }
  }
  return 0;
}

}  // namespace

bool FollowedCall::may_leave_range() const {
  if (traits_.only_moves) {
    return false;
  }
  if (traits_.is("copy")) {
    return arguments_.front().tensor.scalar_type() == at::kHalf &&
           arguments_.back().tensor.scalar_type() != at::kHalf;
  }
  return std::ranges::any_of(arguments_, [](const Argument& it) {
    return it.tensor.scalar_type() == at::kHalf || it.underflow.op != nullptr;
  });
}

void FollowedCall::keep_inputs() {
  if (!op_.schema().is_mutable() || !may_leave_range()) {
    return;
  }
  for (Argument& each : arguments_) {
    const auto overwrites_it = [&](const Argument& it) {
      return it.is_written && it.tensor.is_same(each.tensor);
    };
    const bool has_out = op_.schema().arguments().back().is_out();
    if (each.is_read &&
        (each.is_written || (has_out && std::ranges::any_of(arguments_, overwrites_it)))) {
      each.before = values_of(each.tensor).clone();
    }
  }
}

bool FollowedCall::are_inputs_finite() const {
  return std::ranges::all_of(arguments_, [](const Argument& it) {
    return !it.is_read || !it.tensor.is_floating_point() ||
           tally(it.before.defined() ? it.before : values_of(it.tensor)).non_finite == 0;
  });
}

bool FollowedCall::are_shadows_finite() const {
  const auto is_finite = [](const c10::IValue& it) {
    return std::isfinite(host_number(it).value_or(0));
  };
  return std::ranges::all_of(given_, is_finite) &&
         std::ranges::all_of(arguments_, [this](const Argument& it) {
           const bool has_shadow = it.shadow && it.shadow->flaw == flaw_;
           return !it.is_read || !it.tensor.is_floating_point() ||
                  tally(has_shadow ? view_in(it.shadow->bytes, it.tensor) : values_of(it.tensor))
                          .non_finite == 0;
         });
}

// `position` is the output's among those of a foreach op.
void FollowedCall::note_underflow(const Tensor& output, int64_t zeros, size_t position) const {
  Block& block = *block_of(output.storage());
  const bool is_half = output.scalar_type() == at::kHalf;
  Underflow found;
  if (const double guard = zeros > 0 && is_half && traits_.may_guard ? lost_guard(given_) : 0) {
    found = {rule_.label, current_site(), guard};
  } else if (zeros > 0 && (traits_.hands_zeros_on || traits_.exponentiates) && !is_in_backward()) {
    int64_t explained = 0;
    for (size_t i = position; i < arguments_.size(); i += outputs_.size()) {
      const Argument& each = arguments_[i];
      if (each.underflow.op != nullptr && traits_.hands_zeros_on &&
          (is_half || traits_.is("copy"))) {
        found = each.underflow;
      } else if (each.is_read && is_half && (traits_.may_underflow || traits_.exponentiates)) {
        const Tally input = tally(each.before.defined() ? each.before : values_of(each.tensor));
        const int64_t each_gives = output.numel() / std::max<int64_t>(each.tensor.numel(), 1);
        explained +=
            (traits_.exponentiates ? input.masked : input.zeros + input.non_finite) * each_gives;
      }
    }
    const bool has_zero_factor = std::ranges::any_of(
        given_, [](const c10::IValue& it) { return !it.isInt() && host_number(it) == 0; });
    // The mark is the whole block's, and must not cover the zeros of a mask.
    const bool has_masked = traits_.exponentiates && explained > 0;
    if (found.op == nullptr && is_half && (traits_.may_underflow || traits_.exponentiates) &&
        zeros > explained && !has_zero_factor && !has_masked) {
      found = {rule_.label, current_site()};
    }
  }
  if (found.op != nullptr || block.marks.any()) {
    block.marks.set({.shadow = block.marks.get().shadow, .underflow = found});
  }
}

// On the host. Nothing if it cannot be run there.
std::vector<at::Tensor> FollowedCall::run_in_float32(bool lifts_zeros) const {
  if (op_.hasTag(at::Tag::nondeterministic_seeded)) {
    return {};
  }
  const NoWarnings quiet;
  c10::Stack call = given_;
  const Argument* each = arguments_.begin();
  try {
    for (size_t i = 0; i < call.size(); ++i) {
      map_tensors(call[i], [&](const Tensor& tensor) {
        const Argument& argument = *each++;
        if (is_number(tensor)) {
          return tensor;
        }
        const Tensor values = argument.before.defined() ? argument.before : values_of(tensor);
        const Tensor wide = values.to(
            values.scalar_type() == at::kHalf ? at::kFloat : values.scalar_type(),
            /*non_blocking=*/false, /*copy=*/argument.is_written);
        const bool is_lifted = lifts_zeros && argument.underflow.op != nullptr;
        return is_lifted ? wide.masked_fill(wide.eq(0), kLostInHalf) : wide;
      });
      const bool is_dtype =
          op_.schema().arguments()[i].real_type()->str().starts_with("ScalarType");
      if (is_dtype && call[i].isInt() && call[i].toScalarType() == at::kHalf) {
        call[i] = at::kFloat;
      }
    }
    c10::Stack results = call;
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &results);
    return outputs_of(call, results);
  } catch (const c10::Error&) {
    return {};
  }
}

void FollowedCall::find_range_flaw() const {
  const auto underflowed = std::ranges::find_if(
      arguments_, [](const Argument& it) { return it.underflow.op != nullptr; });
  std::shared_ptr<Flaw> flaw = new_flaw(Flaw::Kind::kHalfRange, outputs_[0]);
  for (const bool lifts_zeros : {false, true}) {
    if (flaw == nullptr || (lifts_zeros && underflowed == arguments_.end())) {
      return;
    }
    const std::vector<Tensor> wide = run_in_float32(lifts_zeros);
    bool is_found = false;
    for (size_t i = 0; i < wide.size() && wide.size() == outputs_.size(); ++i) {
      const Tensor values = values_of(outputs_[i]);
      if (!values.is_floating_point() || wide[i].sizes() != values.sizes()) {
        continue;
      }
      const Tensor flawed = values.isfinite().logical_not_().logical_and_(wide[i].isfinite());
      const c10::Storage bytes =
          flawed.any().item<bool>() ? copy_bytes(outputs_[i]) : c10::Storage();
      if (!bytes) {
        continue;
      }
      if (!std::exchange(is_found, true)) {
        flaw->tensor = Subject::of(outputs_[i]);
        flaw->underflow = lifts_zeros ? underflowed->underflow : Underflow{};
        flaw->magnitude = wide[i].masked_select(flawed).abs().max().item<double>();
        flaw->may_be_mask = !lifts_zeros && traits_.is("copy add sub rsub mul div baddbmm") &&
                            values.masked_select(flawed).isneginf().all().item<bool>();
      }
      view_in(bytes, outputs_[i]).masked_fill_(flawed, 1);
      set_shadow(outputs_[i], std::make_shared<Shadow>(bytes, flaw, values.scalar_type(), true));
    }
    if (is_found) {
      return;
    }
  }
}

void FollowedCall::check_range() {
  const bool may_leave = may_leave_range();
  const bool has_underflow =
      std::ranges::any_of(arguments_, [](const Argument& it) { return it.underflow.op; });
  const bool may_lose_guard = traits_.may_guard && lost_guard(given_) > 0;
  bool has_non_finite = false;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Tensor& output = outputs_[i];
    if (!output.is_cuda()) {
      return;
    }
    const bool is_scanned = output.scalar_type() == at::kHalf
                                ? may_leave || may_lose_guard || has_underflow
                                : has_underflow && output.scalar_type() == at::kFloat;
    const Tally found = is_scanned ? tally(values_of(output)) : Tally{};
    has_non_finite |= found.non_finite > 0;
    note_underflow(output, found.zeros, i);
  }
  // Garbage may overflow, and is named for what it is.
  const bool reads_garbage = flawed_ != nullptr && flaw_->kind == Flaw::Kind::kUnwritten;
  if (has_non_finite && may_leave && !reads_garbage && are_inputs_finite()) {
    find_range_flaw();
  }
}

}  // namespace devcheck::sim
