#include "sim/bridge/bridge.h"

#include "sim/access/generator.h"
#include "sim/access/syncs.h"
#include "sim/calls/views.h"
#include "sim/core/devices.h"
#include "sim/random/draws.h"
#include "sim/shapes/skipping.h"
#include "sim/storage/accounts.h"
#include "sim/storage/made_up.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

c10::IValue* arguments_of(const Rule& rule, c10::Stack* stack) {
  return stack->data() + stack->size() - rule.parameters.size();
}

void check_generator(const Rule& rule, const c10::IValue& argument, c10::Device device) {
  if (argument.isGenerator() && argument.toGenerator().defined()) {
    const c10::DeviceType given = argument.toGenerator().device().type();
    if (given != device.type()) {
      report_wrong_generator(rule.name, given);
    }
  }
}

// Takes the CUDA generator that the call draws from, if any, out of its arguments.
at::Generator take_generator(c10::IValue& argument, c10::Device device) {
  if (argument.isGenerator() && argument.toGenerator().defined()) {
    const bool is_cudas = argument.toGenerator().device().is_cuda();
    return is_cudas ? std::exchange(argument, {}).toGenerator() : at::Generator();
  }
  return device.is_cuda() ? default_generator(device.index()) : at::Generator();
}

// The call's tensors are on the host. `on_cpu` runs the CPU's kernel.
void run_random(
    const c10::OperatorHandle& op, const Rule& rule, const at::Generator& generator, bool is_dense,
    c10::Stack* stack, c10::function_ref<void()> on_cpu) {
  const Operands operands = find_operands(torch::jit::last(*stack, rule.parameters.size()));
  const int64_t elements = operands.empty() ? 0 : operands.front().tensor->numel();
  bool has_drawn = false;
  const auto draw = [&] {
    has_drawn = true;
    if (!is_dense || !draw_as_on_cuda(op, generator, stack)) {
      arguments_of(rule, stack)[rule.generator_argument] =
          host_generator(advance(generator, increment_for(op, elements)));
      on_cpu();
    }
  };
  is_shapes_only ? run_or_skip(op, rule, stack, draw) : draw();
  if (!has_drawn) {
    advance(generator, increment_for(op, elements));
  }
}

// Only an operand on the host keeps its precision in a binary op.
bool is_loaded_in_half(
    const Rule::Parameter& parameter, const c10::IValue& argument, const WideCall& wide) {
  return parameter.role == Role::kScalar &&
         (wide.varied == at::kHalf || wide.varied == at::kBFloat16) && argument.isTensor() &&
         argument.toTensor().defined() && argument.toTensor().is_cuda() &&
         argument.toTensor().dim() == 0;
}

}  // namespace

c10::Device admit(const Rule& rule, c10::Stack* stack, const Operands& operands) {
  const c10::IValue* arguments = arguments_of(rule, stack);
  c10::Device device = rule.target(operands);
  if (!rule.accepts(operands, device) &&
      !rule.is_masked_fill(torch::jit::last(*stack, rule.parameters.size()), operands)) {
    device = report_misplaced(rule.name, rule.describe(operands, device));
    if (retry_offer.is_open) {
      retry_offer.device = device;
      throw std::runtime_error("devcheck will repeat this call with its arguments moved");
    }
  } else if (sync_settings.observed() && !is_in_scope()) {
    if (rule.waits(torch::jit::last(*stack, rule.parameters.size()), operands, device)) {
      report_wait(rule.name);
    } else if (rule.wait == OpWait::kUnwarned) {
      count_wait(rule.name);
    }
  }
  if (rule.device_argument >= 0 && arguments[rule.device_argument].isDevice()) {
    device = arguments[rule.device_argument].toDevice();
  } else if (rule.device_argument >= 0 && operands.empty()) {
    device = c10::kCUDA;
  }
  if (device.is_cuda() || in_bad_fork()) {
    device = resolve(device);
  }
  if (rule.generator_argument >= 0) {
    check_generator(rule, arguments[rule.generator_argument], device);
  }
  if (rule.pin_argument >= 0 && device.is_cuda()) {
    TORCH_CHECK(
        !arguments[rule.pin_argument].toOptional<bool>().value_or(false),
        "Only dense CPU tensors can be pinned");
  }
  if (rule.storage_argument >= 0) {
    const c10::Device given = arguments[rule.storage_argument].toStorage().device();
    TORCH_CHECK(
        given == device, "Attempted to set the storage of a tensor on device \"", device,
        "\" to a storage on different device \"", given,
        "\".  This is no longer allowed; the devices must match.");
  }
  if (rule.wait == OpWait::kCopy && operands[0].tensor->device() != operands[1].tensor->device()) {
    record_copy(*operands[1].tensor);
  }
  return device;
}

void check_other_arguments(
    const c10::OperatorHandle& op, const Rule& rule, c10::DispatchKey cpu_key, c10::Device device,
    c10::ArrayRef<c10::IValue> arguments) {
  const AccessScope scope(rule.label, device, AccessScope::Kind::kLook);
  c10::Stack copies = arguments.vec();
  for (size_t i = 0; i < copies.size(); ++i) {
    const bool has_tensors =
        copies[i].isTensorList() || (copies[i].isTensor() && copies[i].toTensor().defined());
    if (rule.writes(arguments, i) && has_tensors) {
      map_tensors(copies[i], [](const at::Tensor& tensor) { return tensor.clone(); });
    } else if (rule.writes(arguments, i) || static_cast<int>(i) == rule.generator_argument) {
      return;
    }
  }
  try {
    run_on_host(scope, op, rule, cpu_key, device, &copies);
  } catch (const c10::Error& error) {
    constexpr std::array kAboutTheDtype{"implemented",    "upport", "type",  "Type",
                                        "floating-point", "CPU",    "memory"};
    if (std::ranges::none_of(kAboutTheDtype, [&](const char* word) {
          return error.msg().find(word) != std::string::npos;
        })) {
      throw;
    }
  }
}

void run_on_host(
    const AccessScope& scope, const c10::OperatorHandle& op, const Rule& rule,
    c10::DispatchKey cpu_key, c10::Device device, c10::Stack* stack,
    const std::optional<WideCall>& wide) {
  const size_t base = stack->size() - rule.parameters.size();
  c10::IValue* arguments = arguments_of(rule, stack);
  HostViews views(scope, rule.touches_data);
  {
    const Bridging bridging(device.is_cuda() ? device.index() : -1);
    for (size_t i = 0; i < rule.parameters.size(); ++i) {
      const bool is_rounded = wide && is_loaded_in_half(rule.parameters[i], arguments[i], *wide);
      views.to_host(arguments[i], rule.parameters[i].is_written);
      if (is_rounded) {
        arguments[i] = arguments[i].toTensor().to(wide->varied);
      }
    }
    if (rule.device_argument >= 0 && device.is_cuda()) {
      arguments[rule.device_argument] = c10::Device(c10::kCPU);
    }
    at::Generator generator;
    if (rule.generator_argument >= 0) {
      generator = take_generator(arguments[rule.generator_argument], device);
    }
    if (rule.divides) {
      replace_zero_divisor(torch::jit::last(*stack, rule.parameters.size()), arguments[1]);
    }
    std::optional<at::MemoryFormat> format;
    if (rule.layout != Layout::kAsOnCpu) {
      format = format_on_cuda(rule, torch::jit::last(*stack, rule.parameters.size()));
    }
    const uint64_t shortages_before = shortages;
    const auto on_cpu = [&] {
      wide ? call_widened(op, rule, c10::DispatchKeySet(cpu_key), *wide, stack)
           : op.redispatchBoxed(c10::DispatchKeySet(cpu_key), stack);
    };
    try {
      if (generator.defined()) {
        run_random(op, rule, generator, cpu_key == c10::DispatchKey::CPU, stack, on_cpu);
      } else if (is_shapes_only && !wide && !rule.name.starts_with("aten::")) {
        run_or_skip(op, rule, stack, on_cpu);
      } else {
        on_cpu();
      }
    } catch (const std::exception&) {
      if (shortages != shortages_before) {
        views.write_back_sizes();
      }
      throw;
    }
    for (size_t i = base; format && i < stack->size(); ++i) {
      lay_out((*stack)[i], *format);
    }
  }
  views.write_back();
  for (size_t i = base; i < stack->size(); ++i) {
    views.to_device((*stack)[i], device);
  }
}

}  // namespace devcheck::sim
