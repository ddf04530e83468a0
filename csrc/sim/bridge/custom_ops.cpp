// Ops outside ATen. Their libraries may register kernels at any time, so ours sits one key above
// the backend, where nothing overrides it, and looks at what is registered when the call comes.

#include <cstring>

#include "sim/bridge/bridge.h"
#include "sim/bridge/host_code.h"
#include "sim/bridge/kernels.h"
#include "sim/calls/views.h"
#include "sim/core/fork_safe.h"
#include "sim/core/registration.h"
#include "sim/runtime/cudart.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {
namespace {

using c10::DispatchKey;

struct CustomOps {
  std::vector<std::string> waiting;
};
std::atomic<bool> any_waiting{false};
bool cuda_build = false;
bool auditing = false;

// A registration says which file made it, and nothing else tells C++ from Python. Read from the
// dump ("CUDA: registered at file:line :: ..."), because getComputedKernelForDispatchKey changes
// the kernel without a lock.
bool is_native(const c10::OperatorHandle& op, DispatchKey key) {
  const std::string state = op.dumpState();
  const size_t start = state.find(c10::str("\n", key, ": "));
  const std::string place = state.substr(start, state.find(" :: ", start) - start);
  const size_t dot = std::min(place.rfind('.'), place.size());
  const std::string suffix = place.substr(dot, place.rfind(':') - dot);
  constexpr std::array kNative{".cpp", ".cc", ".cxx", ".c", ".C", ".cu", ".cuh", ".h", ".hpp"};
  return std::find(kNative.begin(), kNative.end(), suffix) != kNative.end();
}

std::optional<c10::ScalarType> find_half(const Operands& operands) {
  for (const Operand& operand : operands) {
    if (operand.tensor->is_floating_point() && operand.tensor->itemsize() == 2) {
      return operand.tensor->scalar_type();
    }
  }
  return std::nullopt;
}

// The dtype of its first floating argument, if a later one has another.
std::optional<c10::ScalarType> find_mixed(const Operands& operands) {
  std::optional<c10::ScalarType> first;
  for (const Operand& operand : operands) {
    if (operand.tensor->is_floating_point()) {
      if (first && first != operand.tensor->scalar_type()) {
        return first;
      }
      first = operand.tensor->scalar_type();
    }
  }
  return std::nullopt;
}

// Asks the kernel's own host code, which raises CUDA's error if it too lacks the dtype.
bool cuda_kernel_takes(const c10::OperatorHandle& op, c10::Stack call) {
  if (!op.hasKernelForDispatchKey(DispatchKey::CUDA)) {  // a CPU wheel has nobody to ask
    return op.operator_name().name == "torchvision::nms" &&
           call[call.size() - 3].toTensor().scalar_type() != at::kBFloat16;
  }
  return reaches_a_launch(
      [&] { op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CUDA), &call); });
}

void stand_in(const c10::OperatorHandle& op, DispatchKey cpu_key, c10::Stack* stack) {
  const bool is_ours = op.operator_name().name == "devcheck::compare";
  const Rule rule(op.schema(), {});
  const Operands operands = find_operands(torch::jit::last(*stack, rule.parameters.size()));
  c10::Device device = rule.target(operands);
  const bool was_refused =
      !is_ours && cuda_build && op.hasKernelForDispatchKey(DispatchKey::CUDA) &&
      consult_host_code(op, rule, torch::jit::last(*stack, rule.parameters.size()));
  // torchvision's kernels take nothing from the host. Of other libraries we cannot know that.
  if (was_refused) {
    device = resolve(device);
  } else if (rule.accepts(operands, device) || rule.name.starts_with("torchvision::")) {
    device = admit(rule, stack, operands);
  } else if (is_ours) {
    return op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CUDA), stack);  // it refuses
  } else {
    report_unverified_placement(rule.name);
  }
  // Another library's schema may leave out what its kernel writes.
  for (const Operand& operand : operands) {
    for (const at::Tensor& part : dense_parts(*operand.tensor)) {
      if (Block* block = is_ours ? nullptr : block_of(part.storage())) {
        block->marks.forget();
      }
    }
  }
  const std::optional<c10::ScalarType> narrow = find_half(operands);
  const std::optional<c10::ScalarType> mixed = is_ours ? std::nullopt : find_mixed(operands);
  const c10::Stack call = narrow || mixed ? *stack : c10::Stack();
  // Our two kernels round a tolerance differently. Only the op itself can be skipped.
  const bool rounds_as_cuda = is_ours && narrow && !is_shapes_only;
  const auto kernel = rounds_as_cuda ? find_op("devcheck::_compare_as_on_cuda").value() : op;
  run_in_scope(op, rule, device, operands, stack, [&](const AccessScope& scope) {
    try {
      run_on_host(scope, kernel, rule, cpu_key, device, stack);
    } catch (const std::exception& error) {
      const auto says = [&](const char* words) { return std::strstr(error.what(), words); };
      const bool is_of_dtypes = (narrow && says("not implemented for")) || (mixed && says("type"));
      if (!is_of_dtypes || !cuda_kernel_takes(op, call)) {
        throw;
      }
      *stack = call;
      run_on_host(scope, op, rule, cpu_key, device, stack, WideCall{mixed ? *mixed : *narrow, {}});
    }
  });
}

void route(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  keys = keys & kAfterBackendSelect;
  const DispatchKey key = keys.highestPriorityTypeId();
  if (c10::toBackendComponent(key) != c10::BackendComponent::CUDABit) {
    return op.redispatchBoxed(keys, stack);
  }
  const DispatchKey cpu_key = cpu_key_for(key);
  const std::string name = c10::toString(op.operator_name());

  if (name == "devcheck::compare" && !auditing) {
    return stand_in(op, cpu_key, stack);
  }
  if (op.hasKernelForDispatchKey(key)) {
    // The rest of our own CUDA kernels are host code, and must see the true device.
    if (name.starts_with("devcheck::") || auditing || !is_native(op, key)) {
      return op.redispatchBoxed(keys, stack);
    }
    if (!op.hasComputedKernelForDispatchKey(cpu_key)) {
      if (cuda_build) {
        return run_host_code(op, keys, stack);
      }
      report_not_simulated(name, c10::str(name, ", a native CUDA kernel with no CPU counterpart,"));
    }
    return stand_in(op, cpu_key, stack);
  }
  if (op.hasComputedKernelForDispatchKey(key) || !op.hasKernelForDispatchKey(cpu_key)) {
    return op.redispatchBoxed(keys, stack);  // a catch-all kernel, or PyTorch's own error
  }
  if (cuda_build || !is_native(op, cpu_key)) {
    report_missing_kernel(name, key);
  }
  report_unverified_kernel(name);
  stand_in(op, cpu_key, stack);
}

struct Listener final : c10::OpRegistrationListener {
  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    if (!op.operator_name().name.starts_with("aten::")) {
      Locked<CustomOps>()->waiting.push_back(c10::toString(op.operator_name()));
      any_waiting = true;
    }
  }
  void onOperatorDeregistered(const c10::OperatorHandle&) override {}
};

bool takes_tensors(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), [](const c10::Argument& argument) {
    return argument.type()->str().starts_with("Tensor");
  });
}

}  // namespace

void watch_custom_ops(bool torch_has_cuda) {
  cuda_build = torch_has_cuda;
  new c10::RegistrationHandleRAII(
      c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<Listener>()));
  intercept_new_ops();
}

void intercept_new_ops() {
  if (!any_waiting.load(std::memory_order_relaxed) || !any_waiting.exchange(false)) {
    return;
  }
  const std::vector<std::string> names = std::exchange(Locked<CustomOps>()->waiting, {});
  for (const std::string& name : names) {
    const auto op = find_op(name);
    if (op && takes_tensors(op->schema()) &&
        !op->hasKernelForDispatchKey(DispatchKey::BackendSelect)) {
      register_kernel(
          *op, DispatchKey::BackendSelect, c10::KernelFunction::makeFromBoxedFunction<route>());
    }
  }
}

void set_auditing(bool enabled) {
  auditing = enabled;
  record_launches();
}

}  // namespace devcheck::sim
