#include "sim/bridge/host_code.h"

#include <bit>
#include <set>

#include "sim/access/scope.h"
#include "sim/calls/views.h"
#include "sim/core/devices.h"
#include "sim/runtime/cudart.h"
#include "sim/storage/accounts.h"

namespace devcheck::sim {
namespace {

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return text.find(word) != text.npos; });
}

// Within a handler: the words of a check of the library's own. None if it failed because it got
// round the stand-in runtime and found no GPU. What Python raised goes on its way.
std::optional<std::string> words_of_own_check() {
  std::string words;
  try {
    throw;
  } catch (const c10::Error& error) {
    words = error.msg();
  } catch (const std::runtime_error& error) {  // of the stable ABI, or of Thrust
    words = error.what();
  }
  const bool is_from_the_runtime = mentions(
      words, {"CUDA error", "call failed", "driver", "Driver", "cudaError", "CUBLAS",
              "CUDA-capable", "CUDA GPUs", "INTERNAL ASSERT"});
  return is_from_the_runtime ? std::nullopt : std::optional(words);
}

std::string form_of_call(const Rule& rule, const Operands& operands) {
  const c10::DeviceIndex device = current_device();
  std::string form = c10::str(rule.name, int{device}, current_stream(device).id() != 0);
  for (const Operand& operand : operands) {
    const at::Tensor& tensor = *operand.tensor;
    form += c10::str(
        " ", tensor.device(), tensor.scalar_type(), tensor.dim(), ",",
        std::bit_width(static_cast<uint64_t>(tensor.numel())));
  }
  return form;
}

struct PassedForms {
  std::set<std::string> all;
};

}  // namespace

bool consult_host_code(
    const c10::OperatorHandle& op, const Rule& rule, c10::ArrayRef<c10::IValue> arguments) {
  const Operands operands = find_operands(arguments);
  const std::string form = form_of_call(rule, operands);
  const bool is_odd =
      std::ranges::any_of(operands, [](const Operand& it) { return has_parts(*it.tensor); });
  if (is_odd || capture_count > 0 || is_in_scope() || Locked<PassedForms>()->all.contains(form)) {
    return false;
  }
  const c10::Device device = rule.target(operands);
  try {
    const AccessScope scope(rule.label, device, AccessScope::Kind::kLook);
    const SideRun side_run;
    const Uncounted uncounted;
    // It may write to an argument before it launches anything.
    c10::Stack call = arguments.vec();
    for (c10::IValue& argument : call) {
      map_tensors(argument, [](const at::Tensor& it) { return it.is_cuda() ? it.clone() : it; });
    }
    reaches_a_launch(
        [&] { op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CUDA), &call); });
  } catch (const std::exception& error) {
    if (const auto words = words_of_own_check()) {
      if (!rule.accepts(operands, device)) {
        report_refused_by_library(rule.name, *words, rule.describe(operands, device));
        return true;
      }
      if (mentions(*words, {"not implemented for", "scalar type", "same type"})) {
        const bool is_special = dynamic_cast<const c10::NotImplementedError*>(&error) != nullptr;
        report_refused_dtypes(
            rule.name, is_special ? "NotImplementedError" : "RuntimeError", *words,
            rule.describe(operands, device));
      }
      throw;
    }
  }
  Locked<PassedForms>()->all.insert(form);
  return false;
}

void run_host_code(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const uint64_t before = skipped_launches();
  try {
    op.redispatchBoxed(keys, stack);
    if (skipped_launches() > before) {
      return;
    }
  } catch (const std::exception&) {
    if (words_of_own_check() && skipped_launches() == before) {
      throw;
    }
  }
  // It launched where we could not see it, or failed on results that were made up.
  const std::string name = c10::toString(op.operator_name());
  report_not_simulated(name, c10::str(name, ", a native CUDA kernel with no CPU counterpart,"));
}

}  // namespace devcheck::sim
