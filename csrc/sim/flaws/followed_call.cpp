#include "sim/flaws/followed_call.h"

#include <ATen/Context.h>
#include <ATen/MemoryOverlap.h>

#include "sim/access/capture.h"
#include "sim/calls/views.h"
#include "sim/core/registration.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

bool has_same_layout(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() && a.strides() == b.strides() &&
         a.storage_offset() == b.storage_offset();
}

bool is_same_number(const c10::IValue& a, const c10::IValue& b) {
  return a.isDouble() && b.isDouble() ? a.toDouble() == b.toDouble() ||
                                            (std::isnan(a.toDouble()) && std::isnan(b.toDouble()))
                                      : !(a.isInt() || a.isBool()) || a == b;
}

}  // namespace

bool FollowedCall::is_needed(
    const Rule& rule, const FlawTraits& traits, const Operands& operands, bool is_unordered) {
  const auto is_of_interest = [](const Operand& it) {
    return it.tensor->scalar_type() == at::kHalf || has_marks(*it.tensor);
  };
  // Most often `empty` has just made what is now filled.
  if (traits.overwrites_self && traits.only_moves && operands.size() == 1 &&
      is_plain_cuda(*operands[0].tensor) && fills_its_storage(*operands[0].tensor)) {
    return false;
  }
  return is_checking_values && rule.touches_data && capture_count == 0 &&
         (is_unordered || traits.may_conflict || std::ranges::any_of(operands, is_of_interest)) &&
         std::ranges::all_of(
             operands, [](const Operand& it) { return can_have_marks(*it.tensor); });
}

FollowedCall::FollowedCall(
    const c10::OperatorHandle& op, const Rule& rule, const FlawTraits& traits, c10::Stack* stack)
    : op_(op),
      rule_(rule),
      traits_(traits),
      stack_(stack),
      base_(stack->size() - rule.parameters.size()),
      given_(stack->begin() + base_, stack->end()) {
  for (const Operand& operand : find_operands(given_)) {
    const bool is_replaced =
        op.schema().arguments()[operand.argument].is_out() ||
        (operand.argument == 0 && (traits.overwrites_self || rule.ignores_self(given_)));
    // Not every schema admits to changing batch norm's statistics.
    const bool is_written = rule.writes(given_, operand.argument) ||
                            rule.parameters[operand.argument].name.starts_with("running_");
    arguments_.push_back({*operand.tensor, !is_replaced, is_written});
  }
}

void FollowedCall::find_shadows() {
  for (const Argument& each : arguments_) {
    if (Block* const block = each.is_written ? block_of(each.tensor.storage()) : nullptr) {
      block->marks.claim();
    }
  }
  for (const bool is_read : {true, false}) {  // an out= may also be an input
    for (Argument& each : arguments_) {
      if (each.is_read != is_read || !has_marks(each.tensor)) {
        continue;
      }
      Block* const block = block_of(each.tensor.storage());
      if (!is_read && block != nullptr && fills_its_storage(each.tensor)) {
        block->marks.forget();
      } else {
        each.shadow = find_shadow(each.tensor);
        each.underflow = is_read && block != nullptr ? block->marks.get().underflow : Underflow{};
      }
    }
  }
}

// With one flaw at a time, a difference has one cause.
const FollowedCall::Argument* FollowedCall::choose_flawed() const {
  for (const bool is_written : {false, true}) {
    for (const Argument& each : arguments_) {
      if (each.shadow && each.is_read && each.is_written == is_written &&
          differs(each.tensor, each.shadow->bytes)) {
        return &each;
      }
    }
  }
  return nullptr;
}

// isfinite() and isinf() come here as comparisons.
void FollowedCall::note_tests() {
  const bool is_test =
      traits_.tests_finiteness ||
      (traits_.is("eq ne") &&
       (given_[1].isTensor() ? given_[1].toTensor().is_same(arguments_[0].tensor)
                             : given_[1].isDouble() && std::isinf(given_[1].toDouble())));
  for (Argument& each : arguments_) {
    if (!each.shadow || each.shadow->flaw->kind != Flaw::Kind::kHalfRange) {
      continue;
    }
    // A model that goes on to its next layer has not dealt with what it found.
    if (traits_.is("mm addmm bmm convolution") && !is_in_backward()) {
      each.shadow->flaw->is_tested = false;
    } else if (is_test) {
      each.shadow->flaw->is_tested = true;
      // GradScaler skips the step, so there is nothing more to follow.
      if (each.is_written) {
        set_shadow(each.tensor, each.shadow = nullptr);
      }
    }
  }
}

bool FollowedCall::run_on_shadows(Run run) {
  const Uncounted uncounted;
  const NoWarnings quiet;
  std::map<const c10::StorageImpl*, c10::Storage> replaced;
  for (const Argument& each : arguments_) {
    const bool has_shadow = each.shadow && each.shadow->flaw == flaw_;
    const auto* const storage = each.tensor.storage().unsafeGetStorageImpl();
    if (has_shadow || (each.is_written && !replaced.contains(storage))) {
      const c10::Storage bytes = has_shadow ? each.shadow->bytes : copy_bytes(each.tensor);
      if (!bytes) {
        return false;
      }
      replaced[storage] = bytes;
    }
  }
  shadow_call_ = given_;
  for (c10::IValue& argument : shadow_call_) {
    map_tensors(argument, [&](const Tensor& tensor) {
      const auto found = replaced.find(tensor.storage().unsafeGetStorageImpl());
      if (found == replaced.end()) {
        return tensor;
      }
      c10::Storage& bytes = found->second;
      if (tensor.is_cuda() && bytes.device_type() == c10::kCPU) {
        bytes = adopt(bytes, tensor.get_device());
      }
      return dense_like(tensor, bytes);
    });
  }
  try {
    shadow_results_ = shadow_call_;
    run(&shadow_results_);
    return true;
  } catch (const std::exception&) {  // the other values are outside the op's domain
    rethrow_if_interrupted();
    return false;
  }
}

std::vector<at::Tensor> FollowedCall::outputs_of(
    c10::ArrayRef<c10::IValue> given, c10::ArrayRef<c10::IValue> results) const {
  std::vector<Tensor> outputs;
  const Operands operands = find_operands(given);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (arguments_[i].is_written) {
      outputs.push_back(*operands[i].tensor);
    }
  }
  for (const Operand& result : find_operands(results)) {
    if (op_.schema().returns()[result.argument].alias_info() == nullptr) {
      outputs.push_back(*result.tensor);
    }
  }
  return outputs;
}

// These ops hide an overflow in a finite result that is plainly wrong.
bool FollowedCall::turns_finite(const Tensor& output) const {
  const Tensor& first = arguments_[0].tensor;
  if (traits_.is("argmax argmin max min topk") && output.scalar_type() == at::kLong) {
    return values_of(first).isnan().any().item<bool>();
  }
  // A small numerator over a huge denominator is about 0 anyway, as in a sigmoid.
  constexpr double kLarge = 4096;
  // A huge constant is often converted to stand for infinity.
  const bool is_conversion = std::string_view(flaw_->op).find("copy") != std::string_view::npos;
  return !flaw_->may_be_mask && !is_conversion && flaw_->underflow.op == nullptr &&
         (traits_.is("rsqrt") ||
          (traits_.is("div") && flawed_ != &arguments_[0] && !arguments_[0].is_written &&
           values_of(first).abs().max().item<double>() >= kLarge));
}

void FollowedCall::compare(const Tensor& output, const Tensor& other) {
  if (!can_have_marks(output) || !can_have_marks(other)) {
    return;
  }
  const auto is_wholly_followed = [&](const Argument& it) {
    return it.shadow && it.shadow->flaw == flaw_ && !it.shadow->is_only_non_finite;
  };
  const bool is_only_non_finite = flaw_->kind == Flaw::Kind::kHalfRange &&
                                  std::ranges::none_of(arguments_, is_wholly_followed) &&
                                  !turns_finite(output);
  if (!has_same_layout(output, other)) {
    if (output.sizes() != other.sizes() && !is_only_non_finite) {  // the host learns sizes
      reach(*flaw_, Sink::kHost, arguments_[0].tensor);
    }
    return set_shadow(output, nullptr);
  }
  const c10::Storage bytes = values_of(other).storage();
  const auto kept = std::ranges::find_if(arguments_, [&](const Argument& it) {
    return it.shadow && it.shadow->bytes.is_alias_of(bytes) &&
           it.shadow->is_only_non_finite == is_only_non_finite;
  });
  const auto shadow =
      kept != arguments_.end()
          ? kept->shadow
          : std::make_shared<Shadow>(bytes, flaw_, output.scalar_type(), is_only_non_finite);
  // A second overflow, on the shadows, would make them NaN like the values, and so hide the first.
  if (had_finite_shadows_ && output.is_floating_point() && output.itemsize() > 1) {
    const Tensor values = values_of(other);
    values.masked_fill_(
        values.isfinite().logical_or_(values_of(output).isfinite()).logical_not_(), 1);
  }
  if (is_only_non_finite && differs(output, bytes)) {
    const Tensor values = values_of(other);
    values.copy_(values.where(flawed_elements(output, *shadow), values_of(output)));
  }
  const bool is_copy = traits_.only_moves || traits_.is("copy");
  if (flaw_->kind == Flaw::Kind::kUnwritten && flaw_->is_only_copied &&
      !(is_copy && flawed_->is_written) && differs(output, bytes)) {
    if (flaw_->op == nullptr || !is_copy) {
      flaw_->blame(rule_.label);
    }
    flaw_->is_only_copied = is_copy;
  }
  set_shadow(output, shadow);
}

void FollowedCall::compare_with_shadows() {
  const auto results = c10::ArrayRef(*stack_).slice(base_);
  const std::vector<Tensor> others = outputs_of(shadow_call_, shadow_results_);
  for (size_t i = 0; i < outputs_.size() && others.size() == outputs_.size(); ++i) {
    compare(outputs_[i], others[i]);
  }
  if (flawed_ != nullptr && !std::ranges::equal(results, shadow_results_, is_same_number)) {
    if (traits_.is("_local_scalar_dense")) {
      check_at_sink(flawed_->tensor, Sink::kHost);
    } else if (!flawed_->shadow->is_only_non_finite) {
      reach(*flaw_, Sink::kHost, flawed_->tensor);
    }
  }
}

void FollowedCall::update_shadows_of_sound_writes() const {
  for (const Argument& each : arguments_) {
    if (each.is_written && each.shadow) {
      const bool fits = each.shadow->bytes.nbytes() == each.tensor.storage().nbytes();
      if (fits && at::has_internal_overlap(each.tensor) != at::MemOverlap::Yes) {
        view_in(each.shadow->bytes, each.tensor).copy_(values_of(each.tensor));
        set_shadow(each.tensor, each.shadow);
      } else {
        set_shadow(each.tensor, nullptr);
      }
    }
  }
}

void FollowedCall::check_sinks() const {
  for (const Argument& each : arguments_) {
    const Tensor& tensor = each.tensor;
    if (!each.is_written || !has_marks(tensor)) {
      continue;
    }
    // Until it has a gradient, a parameter may yet be initialised or loaded.
    if (tensor.requires_grad() && tensor.is_leaf() && tensor.grad().defined()) {
      check_at_sink(tensor, Sink::kParameter);
    } else if (tensor.is_cpu() && flaw_ && flaw_->kind == Flaw::Kind::kHalfRange) {
      check_at_sink(flawed_->tensor, Sink::kHost);
    }
  }
}

std::shared_ptr<Flaw> FollowedCall::new_flaw(Flaw::Kind kind, const Tensor& output) const {
  const auto flaw = output.is_cuda() ? Flaw::make(kind, rule_.label, output) : nullptr;
  for (size_t i = 0; flaw && i < std::min<size_t>(arguments_.size(), 4); ++i) {
    if (arguments_[i].tensor.is_cuda()) {
      flaw->inputs.push_back(Subject::of(arguments_[i].tensor));
    }
  }
  return flaw;
}

void FollowedCall::run(c10::function_ref<void()> kernel, Run again, std::optional<Run> reordered) {
  const auto forget_written = [&] {
    for (const Argument& each : arguments_) {
      if (each.is_written && can_have_marks(each.tensor)) {
        set_shadow(each.tensor, nullptr);
      }
    }
  };
  bool has_run_twice = false;
  {
    const SideRun side_run;
    find_shadows();
    note_tests();
    keep_inputs();
    flawed_ = choose_flawed();
    flaw_ = flawed_     ? flawed_->shadow->flaw
            : reordered ? new_flaw(Flaw::Kind::kAtomicOrder, arguments_[0].tensor)
                        : nullptr;
    if (flaw_ != nullptr) {
      --*flaw_->runs_left;
      had_finite_shadows_ = flaw_->kind == Flaw::Kind::kHalfRange && are_shadows_finite();
      has_run_twice = run_on_shadows(flawed_ ? again : *reordered);
    }
  }
  try {
    kernel();
  } catch (const std::exception&) {
    forget_written();
    throw;
  }
  const SideRun side_run;
  const Uncounted uncounted;
  outputs_ = outputs_of(given_, c10::ArrayRef(*stack_).slice(base_));
  if (!std::ranges::all_of(outputs_, can_have_marks)) {
    return forget_written();
  }
  if (flaw_ == nullptr) {
    update_shadows_of_sound_writes();
  } else {
    forget_written();
  }
  if (has_run_twice) {
    if (flawed_ == nullptr && !outputs_.empty() && outputs_[0].is_cuda()) {
      flaw_->tensor = Subject::of(outputs_[0]);
    }
    compare_with_shadows();
  }
  check_range();
  if (traits_.may_conflict && !at::globalContext().deterministicAlgorithms()) {
    find_conflict();
  }
  check_sinks();
}

}  // namespace devcheck::sim
