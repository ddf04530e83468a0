// What an op does with flawed values, as far as its schema does not say.
#pragma once

#include <string>
#include <string_view>

namespace devcheck::sim {

struct FlawTraits {
  // `op` is as in "aten::add_.Tensor". A foreach op has the traits of the op that it loops over.
  explicit FlawTraits(std::string_view op);

  bool is(std::string_view names) const;  // separated by spaces, with no underscore at the end

  std::string name;
  bool leaves_unwritten;
  bool overwrites_self;
  bool only_moves;      // it copies or chooses elements, and so cannot overflow
  bool may_underflow;   // which shows as more zeros than its inputs have
  bool exponentiates;   // its underflow shows as more zeros than masked inputs
  bool may_guard;       // against zeros, with a small number
  bool hands_zeros_on;  // and makes none of its own
  bool may_conflict;    // it may write several values to one element
  bool tests_finiteness;
};

}  // namespace devcheck::sim
