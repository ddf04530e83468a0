// Where an op's CUDA kernel and its CPU kernel differ by dtype. The rows are verdicts.tsv's, which
// defines their words; tools/sweep/kernel_calls.py describes a call as this file does.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <string_view>
#include <vector>

#include "sim/calls/conditions.h"

namespace devcheck::sim {

struct Verdict {
  enum class Kind { kRefuse, kAccept, kNondeterministic };
  enum Size { kMany = 1, kOne = 2, kEmpty = 4 };
  static constexpr c10::ScalarType kVaried = c10::ScalarType::Undefined;  // the table's T

  Kind kind = Kind::kAccept;
  std::string_view key;
  uint64_t varied = 0;  // the set of dtypes that T stands for
  std::vector<c10::ScalarType> pattern;
  int sizes = 0;
  std::string_view option, option_value;
  Condition condition = nullptr;  // if that is what option_value names
  std::string_view exception;
  std::string_view detail;  // CUDA's words, or the results' dtypes
};

// A row and the call that it applies to.
struct Match {
  const Verdict* row = nullptr;
  c10::ScalarType varied = Verdict::kVaried;

  bool is(Verdict::Kind kind) const { return row != nullptr && row->kind == kind; }
  std::string words() const;
  std::vector<c10::ScalarType> result_dtypes() const;
};

// Keeps the rows for this release, given as its minor number. The first row that matches wins.
void load_verdicts(std::string table, const std::string& release);

class Verdicts {
 public:
  Verdicts(const c10::FunctionSchema& schema, c10::DispatchKey key, bool promotes);

  // Deterministic mode's refusals are found only while it is on, and apart from the others.
  Match find(c10::ArrayRef<c10::IValue> arguments, bool for_determinism = false) const;
  // The set of dtypes for which some row may match a call whose tensors all have that dtype.
  uint64_t uniform_dtypes() const;

 private:
  using Dtypes = c10::SmallVector<c10::ScalarType, 8>;
  bool describe(c10::ArrayRef<c10::IValue> arguments, Dtypes& dtypes) const;
  Verdict::Size size_of(c10::ArrayRef<c10::IValue> arguments) const;
  bool has_option(
      c10::ArrayRef<c10::IValue> arguments, const Verdict& row, c10::ScalarType varied) const;

  std::vector<const Verdict*> rows_;
  std::vector<c10::Argument> parameters_;
  std::vector<size_t> typed_;  // the positions of the arguments that have a dtype
  bool promotes_ = false;
};

}  // namespace devcheck::sim
