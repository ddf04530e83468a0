#include "sim/calls/rules.h"

#include <algorithm>
#include <array>

#include "sim/access/scope.h"

namespace devcheck::sim {
namespace {

// In the order of the enumerations.
constexpr std::array kRoleNames{"same",         "anchor", "scalar",   "any-scalar",
                                "host-or-same", "read",   "anywhere", "host"};
constexpr std::array kWaitNames{"never", "on-device", "on-host", "elsewhere", "indices", "absent"};
constexpr std::array kOpWaitNames{"never",    "always", "unless-empty",
                                  "unwarned", "copy",   "index-put"};
constexpr std::array kLayoutNames{"", "contiguous", "cudnn"};
constexpr std::array kIndexingNames{"", "slices", "elements", "list", "mask", "flat", "rows"};
constexpr std::array kUnlistedNames{"never", "written", "if-training", "indexed"};

template <typename Enum, size_t kCount>
Enum parse(const std::array<const char*, kCount>& names, const std::string& word) {
  const auto found = std::find(names.begin(), names.end(), word);
  TORCH_CHECK_VALUE(found != names.end(), "unknown word in a rule: ", word);
  return static_cast<Enum>(found - names.begin());
}

std::string look_up(
    const std::map<std::string, std::string>& table, const std::string& key,
    const std::string& otherwise) {
  const auto found = table.find(key);
  return found != table.end() ? found->second : otherwise;
}

bool is_mask(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kBool || tensor.scalar_type() == at::kByte;
}

bool is_division(const c10::OperatorName& op) {
  return op.name.starts_with("aten::floor_divide") || op.name.starts_with("aten::remainder") ||
         op.name.starts_with("aten::fmod") ||
         (op.name.starts_with("aten::div") && op.overload_name.find("mode") != std::string::npos);
}

}  // namespace

Operands find_operands(c10::ArrayRef<c10::IValue> arguments) {
  Operands operands;
  const auto add = [&](const c10::IValue& value, uint32_t argument, int32_t member) {
    if (value.isTensor() && value.toTensor().defined()) {
      operands.push_back({&value.toTensor(), argument, member});
    }
  };
  for (uint32_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isList()) {
      int32_t member = 0;
      for (const c10::IValue& value : arguments[i].toListRef()) {
        add(value, i, member++);
      }
    } else {
      add(arguments[i], i, -1);
    }
  }
  return operands;
}

Rule::Rule(const c10::FunctionSchema& schema, const RuleSpec& spec)
    : name(c10::toString(schema.operator_name())),
      label(intern(name)),
      wait(parse<OpWait>(kOpWaitNames, look_up(spec.waits, "", "never"))),
      layout(parse<Layout>(kLayoutNames, spec.layout)),
      indexing(parse<Indexing>(kIndexingNames, look_up(spec.touches, "by", ""))),
      writes_atomically(look_up(spec.touches, "", "") == "atomically"),
      touches_data(look_up(spec.touches, "", "") != "nothing"),
      may_wait(wait != OpWait::kByArgument),
      divides(is_division(schema.operator_name())) {
  const std::string default_role = look_up(spec.roles, "*", "same");
  for (const c10::Argument& argument : schema.arguments()) {
    const int position = static_cast<int>(parameters.size());
    Parameter& parameter = parameters.emplace_back(Parameter{argument.name()});
    parameter.is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    parameter.role = parse<Role>(kRoleNames, look_up(spec.roles, argument.name(), default_role));
    if (parameter.is_written &&
        (parameter.role == Role::kScalar || parameter.role == Role::kAnyScalar)) {
      parameter.role = Role::kSame;  // an output is never exempt
    }
    parameter.wait = parse<Wait>(kWaitNames, look_up(spec.waits, argument.name(), "never"));
    may_wait |= parameter.wait != Wait::kNever;
    parameter.unlisted =
        parse<Unlisted>(kUnlistedNames, look_up(spec.touches, argument.name(), "never"));

    const c10::TypeKind kind = unwrapped(argument.type()).kind();
    if (kind == c10::TypeKind::DeviceObjType) {
      device_argument = position;
    } else if (kind == c10::TypeKind::GeneratorType) {
      generator_argument = position;
    } else if (kind == c10::TypeKind::StorageType) {
      storage_argument = position;
    } else if (argument.name() == "pin_memory") {
      pin_argument = position;
    } else if (argument.name() == "training") {
      training_argument = position;
    } else if (argument.name() == "half_to_float") {
      half_to_float_argument = position;
    } else if (
        argument.name() == "beta" && kind == c10::TypeKind::NumberType &&
        schema.argumentIndexWithName("alpha") && !parameters[0].is_written) {
      beta_argument = position;
    }
  }
}

c10::Device Rule::target(const Operands& operands) const {
  for (const Operand& operand : operands) {
    const Role role = parameters[operand.argument].role;
    const bool is_bound = role != Role::kAnywhere && role != Role::kHost && role != Role::kRead;
    if (role == Role::kAnchor || (is_bound && operand.tensor->is_cuda())) {
      return operand.tensor->device();
    }
  }
  return c10::kCPU;
}

bool Rule::is_misplaced(const Operand& operand, c10::Device target, int& cpu_scalars) const {
  const at::Tensor& tensor = *operand.tensor;
  const Role role = parameters[operand.argument].role;
  if (role == Role::kHost) {
    return !tensor.is_cpu();
  }
  if (tensor.device() == target) {
    return false;
  }
  switch (role) {
    case Role::kScalar:
      return !tensor.is_cpu() || tensor.dim() > 0 || ++cpu_scalars > 1;
    case Role::kAnyScalar:
      return tensor.dim() > 0;
    case Role::kHostOrSame:
      return !tensor.is_cpu();
    case Role::kRead:
      return target.is_cpu();
    default:
      return role != Role::kAnywhere;
  }
}

bool Rule::accepts(const Operands& operands, c10::Device target) const {
  int cpu_scalars = 0;
  return std::ranges::none_of(
      operands, [&](const Operand& operand) { return is_misplaced(operand, target, cpu_scalars); });
}

bool Rule::is_masked_fill(c10::ArrayRef<c10::IValue> arguments, const Operands& operands) const {
  if (wait != OpWait::kIndexPut || operands.size() != 3 || arguments[3].toBool()) {
    return false;
  }
  const at::Tensor &self = *operands[0].tensor, &mask = *operands[1].tensor;
  const at::Tensor& value = *operands[2].tensor;
  return value.is_cpu() && value.numel() == 1 && is_mask(mask) && mask.device() == self.device();
}

bool Rule::waits(
    c10::ArrayRef<c10::IValue> arguments, const Operands& operands, c10::Device target) const {
  if (wait == OpWait::kCopy) {
    const at::Tensor &to = *operands[0].tensor, &from = *operands[1].tensor;
    return to.is_cpu() != from.is_cpu() && !arguments[2].toBool() && to.numel() > 0;
  }
  if (wait == OpWait::kUnlessEmpty) {
    return operands.front().tensor->numel() > 0;
  }
  if (is_masked_fill(arguments, operands)) {
    return false;
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].wait == Wait::kAbsent && arguments[i].isNone()) {
      return true;
    }
  }
  return wait == OpWait::kAlways || std::ranges::any_of(operands, [&](const Operand& operand) {
           const at::Tensor& tensor = *operand.tensor;
           const bool crosses = tensor.is_cpu() != target.is_cpu();
           switch (parameters[operand.argument].wait) {
             case Wait::kOnDevice:
               return tensor.is_cuda() && tensor.numel() > 0;
             case Wait::kOnHost:
               return crosses;
             case Wait::kElsewhere:
               return tensor.is_cuda() && tensor.device() != target;
             case Wait::kIndices:
               return is_mask(tensor) ? tensor.is_cuda() : crosses && tensor.numel() > 0;
             default:
               return false;
           }
         });
}

bool Rule::writes(c10::ArrayRef<c10::IValue> arguments, size_t argument) const {
  const Parameter& parameter = parameters[argument];
  return parameter.is_written || parameter.unlisted == Unlisted::kWritten ||
         (parameter.unlisted == Unlisted::kIfTraining && arguments[training_argument].toBool());
}

std::vector<ReportedOperand> Rule::describe(const Operands& operands, c10::Device target) const {
  std::vector<ReportedOperand> described;
  int cpu_scalars = 0;
  for (const Operand& operand : operands) {
    const Parameter& parameter = parameters[operand.argument];
    described.push_back(
        {operand.member < 0 ? parameter.name : c10::str(parameter.name, "[", operand.member, "]"),
         *operand.tensor, kRoleNames[static_cast<size_t>(parameter.role)],
         is_misplaced(operand, target, cpu_scalars)});
  }
  return described;
}

}  // namespace devcheck::sim
