#include <torch/library.h>

#include "ops/nested.h"
#include "ops/unary.h"

TORCH_LIBRARY(devcheck, m) {
  // flexible_layout: inductor need not copy an argument to restore its eager strides.
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag, at::Tag::flexible_layout};
  // TorchScript deletes a call without results unless its alias analysis is conservative.
  const auto guard = [](const char* schema) {
    return torch::schema(schema, c10::AliasAnalysisKind::CONSERVATIVE);
  };

  m.def("shape_as_tensor(Tensor x) -> Tensor", tags);
  m.def("is_type(Tensor x, Device device, ScalarType? dtype=None) -> bool");
  m.def(guard("expect_device(Tensor x, Device device, str label=\"\") -> ()"), tags);
  m.def(guard("expect_same_device(Tensor[] tensors, str label=\"\") -> ()"), tags);
  m.def(
      "compare(Tensor actual, Tensor expected, float rtol, float atol, bool equal_nan=False) -> "
      "(Tensor mismatches, Tensor max_abs_diff, Tensor max_abs_index, Tensor max_rel_diff, "
      "Tensor max_rel_index)",
      tags);
  devcheck::ops::define_unary_ops(m);

  m.def(guard("_expect_named_device(Tensor x, str device, str label) -> ()"));
  m.def(
      "_compare_as_on_cuda(Tensor actual, Tensor expected, float rtol, float atol, bool equal_nan) "
      "-> (Tensor, Tensor, Tensor, Tensor, Tensor)");
  devcheck::ops::define_nested_guards(m);
  m.def("_unary_names() -> str[]", [] {
    return std::vector<std::string>(
        devcheck::ops::kUnaryOps.begin(), devcheck::ops::kUnaryOps.end());
  });
}
