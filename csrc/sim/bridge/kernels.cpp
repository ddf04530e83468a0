#include "sim/bridge/kernels.h"

#include <ATen/Context.h>
#include <ATen/ops/_reshape_alias_ops.h>
#include <ATen/ops/as_strided_ops.h>
#include <ATen/ops/view_ops.h>
#include <c10/util/ScopeExit.h>

#include "sim/bridge/bridge.h"
#include "sim/bridge/plain.h"
#include "sim/calls/first_calls.h"
#include "sim/calls/host_ops.h"
#include "sim/calls/limits.h"
#include "sim/calls/temporaries.h"
#include "sim/calls/verdicts.h"
#include "sim/calls/views.h"
#include "sim/core/registration.h"
#include "sim/flaws/followed_call.h"
#include "sim/flaws/host_garbage.h"
#include "sim/numerics/variations.h"
#include "sim/shapes/skipping.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/made_up.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

using c10::DispatchKey;

enum class Action { kBridge, kForeach, kUntraced, kDirect, kEmulate, kCpuOnly, kNotSimulated };

Action parse_action(const std::string& word) {
  static const std::map<std::string, Action> actions{
      {"bridge", Action::kBridge},
      {"foreach", Action::kForeach},
      {"untraced", Action::kUntraced},
      {"direct", Action::kDirect},
      {"emulate", Action::kEmulate},
      {"cpu-only", Action::kCpuOnly},
      {"not-simulated", Action::kNotSimulated}};
  return actions.at(word);
}

bool is_tracing() {
  const auto keys = c10::impl::tls_local_dispatch_key_set();
  return (keys.included_ - keys.excluded_).has(DispatchKey::Tracer);
}

bool has_mixed_list(const Operands& operands) {
  return std::ranges::adjacent_find(operands, [](const Operand& a, const Operand& b) {
           return a.argument == b.argument && a.tensor->dtype() != b.tensor->dtype();
         }) != operands.end();
}

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(const c10::OperatorHandle& op, DispatchKey key, Action action, const RuleSpec& spec)
      : rule_(op.schema(), spec),
        verdicts_(op.schema(), key, spec.promotes),
        limits_(op.schema().name(), key, spec.promotes),
        variation_(find_variation(op.schema(), key)),
        action_(action),
        may_assert_(spec.may_assert),
        key_(key),
        cpu_key_(cpu_key_for(key)) {
    if (action == Action::kEmulate) {
      emulation_ = op.getComputedKernelForDispatchKey(key);
    }
  }

  const Rule& rule() const { return rule_; }
  const Verdicts& verdicts() const { return verdicts_; }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    if (action_ == Action::kDirect) {
      return op.redispatchBoxed(c10::DispatchKeySet(cpu_key_), stack);
    }
    if (action_ == Action::kUntraced && is_tracing()) {
      return op.callBoxedForDispatchKey(DispatchKey::CompositeExplicitAutograd, *stack);
    }
    intercept_new_ops();
    const Operands operands = find_operands(torch::jit::last(*stack, rule_.parameters.size()));
    if (action_ == Action::kNotSimulated) {
      report_not_simulated(rule_.name, c10::str("the ", key_, " kernel of ", rule_.name));
    }
    if (action_ == Action::kCpuOnly) {
      report_missing_kernel(rule_.name, key_);
    }
    const Match verdict = verdicts_.find(torch::jit::last(*stack, rule_.parameters.size()));
    if (action_ == Action::kForeach && goes_one_by_one(verdict, operands)) {
      return op.callBoxedForDispatchKey(DispatchKey::CompositeExplicitAutograd, *stack);
    }

    const c10::Device device = admit(rule_, stack, operands);
    if ((verdict.row != nullptr || at::globalContext().deterministicAlgorithms()) &&
        !is_in_scope()) {
      hold_to(verdict, op, device, torch::jit::last(*stack, rule_.parameters.size()));
    }
    if (!limits_.empty() && !is_in_scope()) {
      limits_.check({op.schema(), torch::jit::last(*stack, rule_.parameters.size()), operands});
    }
    // Outside inference mode, the lineage kernel has done this already.
    std::optional<InheritFrom> inherit;
    const bool is_emulated = action_ == Action::kEmulate && emulating != this;
    if (lineage.device != device && !is_emulated) {
      const auto parent = std::ranges::find_if(
          operands, [&](const Operand& operand) { return operand.tensor->device() == device; });
      if (parent != operands.end()) {
        inherit.emplace(*parent->tensor);
      }
    }
    const bool is_programs = is_programs_call();
    const Varying varying = is_programs ? choose_varying(operands, stack) : Varying{};
    std::optional<UnwrittenUpload> upload;
    if (is_copy_ && is_programs && is_checking_values && capture_count == 0) {
      upload.emplace(operands);
    }
    const bool is_followed =
        is_programs && FollowedCall::is_needed(rule_, traits_, operands, varying.is_unrepeatable);
    const auto work = [&](const AccessScope& scope) {
      if (varying.is_on) {
        const auto results = [&] {
          const SideRun side_run;
          vary(op, varying.order, /*rounds=*/true, stack);
        };
        count_results_only(op, stack, results);
      } else if (is_emulated) {
        count_results_only(op, stack, [&] { emulate(op, keys, stack); });
      } else {
        std::optional<WideCall> wide;
        if (verdict.is(Verdict::Kind::kAccept)) {
          wide = {verdict.varied, verdict.result_dtypes()};
        }
        run_on_host(scope, op, rule_, cpu_key_, device, stack, wide);
      }
    };
    const auto in_scope = [&](const AccessScope& scope) {
      const auto kernel = [&] { run_kernel(op, scope, stack, [&] { work(scope); }); };
      if (is_programs) {
        note_forward_site();
      }
      if (first_call_ != nullptr) {
        first_call_(torch::jit::last(*stack, rule_.parameters.size()), scope.device());
      }
      is_followed ? follow(op, varying, stack, kernel) : kernel();
    };
    run_in_scope(op, rule_, device, operands, stack, in_scope, /*keeps_marks=*/is_followed);
    if (traits_.leaves_unwritten && is_programs && is_checking_values &&
        !at::globalContext().deterministicAlgorithms()) {  // which fills it
      mark_unwritten(stack->back().toTensor());
    }
  }

 private:
  struct Varying {
    bool is_on = false;
    std::optional<uint64_t> order{};
    bool is_unrepeatable = false;  // although the program asked for repeatable results
  };

  // As against an emulation's. A replay comes here within its own scope.
  bool is_programs_call() const {
    const AccessScope* const scope = AccessScope::outermost();
    return scope == nullptr || (replayed != nullptr && scope->op() == rule_.label &&
                                emulating == nullptr && !SideRun::is_on());
  }

  Varying choose_varying(const Operands& operands, const c10::Stack* stack) const {
    const at::Context& context = at::globalContext();
    const bool wants_repeats = context.deterministicCuDNN() || context.deterministicAlgorithms();
    const auto is_skipped = [](const Operand& it) {
      return is_shapes_only && (has_parts(*it.tensor) || it.tensor->nbytes() > largest_computed);
    };
    if (variation_.run == nullptr || !(has_gpu_numerics || wants_repeats) ||
        std::ranges::any_of(operands, is_skipped)) {
      return {};
    }
    const auto arguments = torch::jit::last(*stack, rule_.parameters.size());
    const auto order =
        variation_.order(arguments, verdicts_.find(arguments, /*for_determinism=*/true).row);
    const bool has_order = has_gpu_numerics && order != Variation::Order::kFixed;
    return {
        has_gpu_numerics, has_order ? std::optional(next_order()) : std::nullopt,
        wants_repeats && order == Variation::Order::kAtomic};
  }

  void run_again(const c10::OperatorHandle& op, c10::Stack* stack) const {
    op.redispatchBoxed(c10::DispatchKeySet(key_), stack);
  }

  void vary(
      const c10::OperatorHandle& op, std::optional<uint64_t> order, bool rounds,
      c10::Stack* stack) const {
    c10::Stack arguments = torch::jit::pop(*stack, rule_.parameters.size());
    const auto run = [&](c10::Stack* call) { run_again(op, call); };
    VariedCall call{arguments, run, order, rounds, op.schema().is_mutable()};
    variation_.run(call);
    std::ranges::move(arguments, std::back_inserter(*stack));
  }

  [[gnu::noinline]] void follow(
      const c10::OperatorHandle& op, const Varying& varying, c10::Stack* stack,
      c10::function_ref<void()> kernel) const {
    const auto again = [&](c10::Stack* call) {
      varying.is_on ? vary(op, varying.order, /*rounds=*/true, call) : run_again(op, call);
    };
    const auto reordered = [&](c10::Stack* call) { vary(op, next_order(), varying.is_on, call); };
    FollowedCall(op, rule_, traits_, stack)
        .run(
            kernel, again,
            varying.is_unrepeatable ? std::optional<FollowedCall::Run>(reordered) : std::nullopt);
  }

  void emulate(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) const {
    const NoTorchFunction no_modes;
    const auto restore =
        c10::make_scope_exit([outer = std::exchange(emulating, this)] { emulating = outer; });
    emulation_->callBoxed(op, keys, stack);
  }

  // The work's own temporaries are not CUDA's.
  static void count_results_only(
      const c10::OperatorHandle& op, c10::Stack* stack, c10::function_ref<void()> work) {
    {
      const Uncounted uncounted;
      work();
    }
    const auto results = torch::jit::last(*stack, op.schema().returns().size());
    for (const Operand& result : find_operands(results)) {
      for (const at::Tensor& part : dense_parts(*result.tensor)) {
        count_result(part.storage());
      }
    }
  }

  template <typename Work>
  void run_kernel(
      const c10::OperatorHandle& op, const AccessScope& scope, c10::Stack* stack,
      const Work& work) const {
    // What a capture's inputs hold means nothing yet. A replay comes here within its own scope.
    if (!may_assert_ || AccessScope::outermost()->op() != rule_.label ||
        AccessScope::outermost()->capture() || SideRun::is_on()) {
      return with_temporaries(op, scope.device(), stack, work);
    }
    const auto given = torch::jit::last(*stack, rule_.parameters.size());
    const c10::SmallVector<c10::IValue, 8> arguments(given.begin(), given.end());
    try {
      with_temporaries(op, scope.device(), stack, work);
    } catch (const c10::Error& error) {
      const NoTorchFunction no_modes;
      const Uncounted uncounted;
      report_failed_check(
          rule_.name, error,
          rule_.describe(find_operands(arguments), {c10::kCUDA, scope.device()}));
      throw;
    }
  }

  template <typename Work>
  void with_temporaries(
      const c10::OperatorHandle& op, c10::DeviceIndex device, c10::Stack* stack,
      const Work& work) const {
    if (temporaries_of_ == nullptr || Uncounted::is_on()) {
      if (rule_.name.ends_with("mm")) {
        start_blas(device, /*is_certain=*/false);
      }
      return work();
    }
    const auto arguments = torch::jit::last(*stack, rule_.parameters.size());
    Temporaries needed;
    if (std::ranges::none_of(
            find_operands(arguments), [](const Operand& it) { return has_parts(*it.tensor); })) {
      temporaries_of_(arguments, needed);
    }
    // An argument must not change in a call that then runs out of memory.
    const bool comes_first = op.schema().is_mutable();
    if (comes_first) {
      needed.count(device);
    }
    work();
    if (!comes_first) {
      needed.count(device);
    }
  }

  // So does CUDA, unless its own foreach kernel takes the call or refuses it.
  bool goes_one_by_one(const Match& verdict, const Operands& operands) const {
    return !rule_.accepts(operands, rule_.target(operands)) || has_mixed_list(operands) ||
           (verdict.is(Verdict::Kind::kRefuse) &&
            verdict.words().find("foreach") == std::string::npos);
  }

  void hold_to(
      const Match& verdict, const c10::OperatorHandle& op, c10::Device device,
      c10::ArrayRef<c10::IValue> arguments) const {
    if (at::globalContext().deterministicAlgorithms()) {
      if (const Match alert = verdicts_.find(arguments, /*for_determinism=*/true); alert.row) {
        report_nondeterministic(rule_.name, alert.words());
      }
    }
    if (verdict.is(Verdict::Kind::kRefuse)) {
      if (action_ != Action::kEmulate && verdict.row->exception == "NotImplementedError") {
        check_other_arguments(op, rule_, cpu_key_, device, arguments);
      }
      report_refused_dtypes(
          rule_.name, std::string(verdict.row->exception), verdict.words(),
          rule_.describe(find_operands(arguments), device));
    }
  }

  // An emulation that calls its own op gets the CPU's kernel.
  static inline thread_local const Kernel* emulating = nullptr;

  const Rule rule_;
  const Verdicts verdicts_;
  const limits::OfOp limits_;
  const TemporariesOf temporaries_of_ = find_temporaries(rule_.name);
  const FirstCall first_call_ = find_first_call(rule_.name);
  const FlawTraits traits_{rule_.name};
  const bool is_copy_ = rule_.name == "aten::copy_";
  const Variation variation_;
  const Action action_;
  const bool may_assert_;
  const DispatchKey key_;
  const DispatchKey cpu_key_;
  std::optional<c10::SafeKernelFunction> emulation_;  // registered before us
};

// Action::kDirect for an op of a known signature. Boxing a view's sizes costs more than the view.
template <typename Op, typename Signature = typename Op::schema>
struct Direct;

template <typename Op, typename Result, typename... Args>
struct Direct<Op, Result(Args...)> final : c10::OperatorKernel {
  static bool register_if_it_is(const c10::OperatorHandle& op) {
    const bool is_it = op.operator_name() == c10::OperatorName(Op::name, Op::overload_name);
    if (is_it) {
      register_unboxed<Direct>(op, DispatchKey::CUDA);
    }
    return is_it;
  }

  Result operator()(Args... arguments) {
    return Op::redispatch(c10::DispatchKeySet(DispatchKey::CPU), std::forward<Args>(arguments)...);
  }
};

bool register_common_view(const c10::OperatorHandle& op) {
  return Direct<at::_ops::as_strided>::register_if_it_is(op) ||
         Direct<at::_ops::view>::register_if_it_is(op) ||
         Direct<at::_ops::_reshape_alias>::register_if_it_is(op);
}

}  // namespace

void take_over(
    const std::string& name, const std::string& key_name, const std::string& action_name,
    const RuleSpec& spec) {
  const auto op = find_op(name);
  const DispatchKey key = c10::parseDispatchKey(key_name);
  const Action action = parse_action(action_name);
  const bool is_dense = key == DispatchKey::CUDA;
  if (!op || (action == Action::kDirect && is_dense && register_common_view(*op))) {
    return;
  }
  auto owned = std::make_unique<Kernel>(*op, key, action, spec);
  const Kernel& kernel = *owned;
  if (is_dense && action != Action::kDirect) {
    watch_on_host(*op, kernel.rule());
  }
  // A foreach op's CPU kernel is a loop, in which each tensor is judged by itself.
  if (is_shapes_only && is_dense && action != Action::kForeach && action != Action::kDirect) {
    skip_when_large(*op, kernel.rule());
  }
  const auto boxed = c10::KernelFunction::makeFromBoxedFunctor(std::move(owned));
  if (!(action == Action::kBridge && is_dense &&
        register_plain(*op, kernel.rule(), kernel.verdicts(), spec.promotes, boxed))) {
    register_kernel(*op, key, boxed);
  }
}

}  // namespace devcheck::sim
