// What CUDA demands of an op's arguments, and when the op makes the host wait. Rules are data:
// Python derives them from native_functions.yaml and rules.tsv, which defines these words.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <map>
#include <string>

#include "sim/core/reports.h"

namespace devcheck::sim {

enum class Role { kSame, kAnchor, kScalar, kAnyScalar, kHostOrSame, kRead, kAnywhere, kHost };
enum class Wait { kNever, kOnDevice, kOnHost, kElsewhere, kIndices, kAbsent };
enum class OpWait { kByArgument, kAlways, kUnlessEmpty, kUnwarned, kCopy, kIndexPut };
enum class Layout { kAsOnCpu, kContiguous, kCudnn };

// Schemas leave out some writes, such as those to batch norm's running statistics.
// Nor do they say that an op touches only the elements that it is given indices to.
enum class Unlisted { kNever, kWritten, kIfTraining, kIndexed };
// How the arguments after the first choose among its elements.
enum class Indexing { kUnknown, kSlices, kElements, kList, kMask, kFlat, kRows };

struct RuleSpec {
  std::map<std::string, std::string> roles;    // the key "*" is for the inputs not named
  std::map<std::string, std::string> waits;    // the key "" is for the op as a whole
  std::map<std::string, std::string> touches;  // likewise
  std::string layout;
  bool promotes = false;    // whether the kernel sees only its inputs' common dtype
  bool may_assert = false;  // on the device, about the values in its arguments
};

struct Operand {
  const at::Tensor* tensor;
  uint32_t argument;
  int32_t member;  // -1 outside a list
};
using Operands = c10::SmallVector<Operand, 8>;

// Without any Optional around it.
inline const c10::Type& unwrapped(const c10::TypePtr& type) {
  const auto* optional = type->castRaw<c10::OptionalType>();
  return optional != nullptr ? *optional->getElementType() : *type;
}

Operands find_operands(c10::ArrayRef<c10::IValue> arguments);

class Rule {
 public:
  struct Parameter {
    std::string name;
    Role role = Role::kSame;
    Wait wait = Wait::kNever;
    bool is_written = false;  // says the schema
    Unlisted unlisted = Unlisted::kNever;
  };

  Rule(const c10::FunctionSchema& schema, const RuleSpec& spec);

  // The device that the op runs on.
  c10::Device target(const Operands& operands) const;
  bool accepts(const Operands& operands, c10::Device target) const;
  // index_put_ with one mask and one CPU value is masked_fill_, which neither moves nor waits.
  bool is_masked_fill(c10::ArrayRef<c10::IValue> arguments, const Operands& operands) const;
  bool waits(
      c10::ArrayRef<c10::IValue> arguments, const Operands& operands, c10::Device target) const;
  bool writes(c10::ArrayRef<c10::IValue> arguments, size_t argument) const;
  bool ignores_self(c10::ArrayRef<c10::IValue> arguments) const {
    return beta_argument >= 0 && arguments[beta_argument].toScalar().equal(0);
  }
  std::vector<ReportedOperand> describe(const Operands& operands, c10::Device target) const;

  std::string name;
  const char* label;  // `name` as a C string that is never freed
  std::vector<Parameter> parameters;
  OpWait wait = OpWait::kByArgument;
  Layout layout;
  Indexing indexing;
  bool writes_atomically;
  bool touches_data;
  bool may_wait;
  bool divides;  // its first argument by its second
  // Positions of arguments; -1 if the op has none.
  int device_argument = -1;
  int generator_argument = -1;
  int storage_argument = -1;
  int pin_argument = -1;
  int training_argument = -1;
  int half_to_float_argument = -1;
  int beta_argument = -1;  // of addmm and its like, which do not read `self` if it is 0

 private:
  bool is_misplaced(const Operand& operand, c10::Device target, int& cpu_scalars) const;
};

}  // namespace devcheck::sim
