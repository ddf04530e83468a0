// One call of a CPU kernel under --shapes-only, which is either computed or skipped.
#pragma once

#include "sim/calls/rules.h"
#include "sim/shapes/outline.h"
#include "sim/shapes/placeholders.h"

namespace devcheck::sim {

class HostCall {
 public:
  HostCall(const c10::OperatorHandle& op, const Rule& rule, c10::Stack* stack);
  void run(c10::function_ref<void()> kernel);

 private:
  using Tensor = at::Tensor;

  bool replaces_self() const { return name_ == "copy_" || name_ == "fill_" || name_ == "zero_"; }
  c10::IValue argument(const char* name) const;  // None if the op has no such one
  void compute_or_skip(c10::function_ref<void()> kernel);
  bool is_written(const Operand& operand) const;
  bool is_out(const Operand& operand) const;
  bool shows_values() const;
  bool makes_large(const Outline& outline) const;
  void compute(c10::function_ref<void()> kernel);
  void mark(const Tensor& tensor) const;
  void skip(const Outline& outline);
  const c10::IValue& argument_with(const c10::AliasInfo& alias) const;
  c10::IValue made_up(c10::IValue result) const;

  // checks.cpp
  void check_dtypes(const Outline& outline) const;
  void check_writes_and_races() const;
  bool grows_in_place(const Outline& outline) const;
  bool may_be_our_fault(const c10::Error& error) const;

  // indices.cpp
  void check_indices() const;

  // masks.cpp
  bool is_mask(const Operand& operand) const;
  c10::Stack with_masks_as_indices() const;
  bool skip_data_dependent();
  void report_read() const;

  // values.cpp
  std::optional<double> compute_one_element() const;
  Placeholder placeholder_for(const Tensor& result) const;
  bool is_selection() const;
  void spread_selection() const;

  const c10::OperatorHandle& op_;
  const Rule& rule_;
  const std::string_view name_;  // without namespace or overload
  c10::Stack* const stack_;
  const size_t base_;
  const c10::Stack arguments_;
  const Operands operands_;
  bool reads_made_up_ = false;
  bool has_large_ = false;
};

}  // namespace devcheck::sim
