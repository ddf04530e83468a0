// One call of the program's that may make a flaw, or hand one on.
//
// A call that reads a flawed element runs twice, once on shadows. Whatever then differs depends on
// the flaw, so a mask, a slice or a clamp absorbs it with no rule of ours.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/calls/rules.h"
#include "sim/flaws/shadows.h"
#include "sim/flaws/traits.h"

namespace devcheck::sim {

class FollowedCall {
 public:
  using Run = c10::function_ref<void(c10::Stack*)>;

  // If not, the call's scope forgets the marks of what it writes.
  static bool is_needed(
      const Rule& rule, const FlawTraits& traits, const Operands& operands, bool is_unordered);

  // Within the call's scope, which must keep marks.
  FollowedCall(
      const c10::OperatorHandle& op, const Rule& rule, const FlawTraits& traits, c10::Stack* stack);

  // `again` runs the op on other arguments, just as `kernel` does. `reordered` is given if the
  // program asked for repeatable results and the op adds atomically.
  void run(c10::function_ref<void()> kernel, Run again, std::optional<Run> reordered);

 private:
  using Tensor = at::Tensor;

  struct Argument {
    Tensor tensor;
    bool is_read, is_written;
    std::shared_ptr<Shadow> shadow{};
    Underflow underflow{};
    Tensor before{};  // on the host, if the call may change a value that would explain a NaN
  };

  void find_shadows();
  const Argument* choose_flawed() const;
  void note_tests();
  bool run_on_shadows(Run run);
  std::vector<Tensor> outputs_of(
      c10::ArrayRef<c10::IValue> given, c10::ArrayRef<c10::IValue> results) const;
  void compare_with_shadows();
  void compare(const Tensor& output, const Tensor& other);
  bool turns_finite(const Tensor& output) const;
  void update_shadows_of_sound_writes() const;
  void check_sinks() const;
  std::shared_ptr<Flaw> new_flaw(Flaw::Kind kind, const Tensor& output) const;

  // half_range.cpp
  bool may_leave_range() const;
  void keep_inputs();
  void check_range();
  void note_underflow(const Tensor& output, int64_t zeros, size_t position) const;
  bool are_inputs_finite() const;
  bool are_shadows_finite() const;
  std::vector<Tensor> run_in_float32(bool lifts_zeros) const;
  void find_range_flaw() const;

  // conflicts.cpp
  void find_conflict() const;

  const c10::OperatorHandle& op_;
  const Rule& rule_;
  const FlawTraits& traits_;
  c10::Stack* const stack_;
  const size_t base_;
  const c10::Stack given_;
  c10::SmallVector<Argument, 4> arguments_;  // the tensors, in the order of find_operands()
  std::vector<Tensor> outputs_;              // written arguments, and then new results

  // The flaw that is followed through this call, and the run on its shadows.
  const Argument* flawed_ = nullptr;
  std::shared_ptr<Flaw> flaw_;
  bool had_finite_shadows_ = false;
  c10::Stack shadow_call_, shadow_results_;
};

}  // namespace devcheck::sim
