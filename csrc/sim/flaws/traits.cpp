#include "sim/flaws/traits.h"

namespace devcheck::sim {

bool FlawTraits::is(std::string_view names) const {
  for (size_t at = 0; (at = names.find(name, at)) != std::string_view::npos; ++at) {
    const size_t end = at + name.size();
    if ((at == 0 || names[at - 1] == ' ') && (end == names.size() || names[end] == ' ')) {
      return true;
    }
  }
  return false;
}

FlawTraits::FlawTraits(std::string_view op) {
  std::string_view base = op.substr(0, op.find('.')).substr(op.find("::") + 2);
  const bool is_in_place = base.ends_with('_');
  base.remove_prefix(base.starts_with("_foreach_") ? std::string_view("_foreach_").size() : 0);
  base.remove_suffix(is_in_place);
  name = base;

  leaves_unwritten = is("empty empty_strided");
  overwrites_self = is_in_place && is("copy fill zero uniform normal random bernoulli exponential "
                                      "log_normal cauchy geometric");
  only_moves =
      (overwrites_self && !is("copy")) ||
      is("cat index index_select gather take masked_select where masked_fill index_fill flip roll "
         "tril triu scatter index_copy put _index_put_impl masked_scatter neg abs relu threshold "
         "threshold_backward max min amax amin maximum minimum clamp clamp_min clamp_max topk sort "
         "max_pool2d_with_indices");
  may_underflow = is("copy mul div pow");
  exponentiates = is("exp sigmoid _softmax");
  may_guard = is("add clamp clamp_min maximum");
  hands_zeros_on = may_underflow || may_guard ||
                   is("sum mean sqrt abs neg linalg_vector_norm amax index index_select gather");
  may_conflict = is("scatter index_copy put _index_put_impl");
  tests_finiteness = is("isnan isposinf isneginf _amp_foreach_non_finite_check_and_unscale");
}

}  // namespace devcheck::sim
