// One registration block per dispatch key. compare's CUDA kernel needs nvcc and registers itself.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/compare.h"
#include "ops/metadata.h"
#include "ops/unary.h"

namespace devcheck::ops {
namespace {

void implement_host_ops(torch::Library& m) {
  m.impl("shape_as_tensor", TORCH_FN(shape_as_tensor));
  m.impl("is_type", TORCH_FN(is_type));
  m.impl("expect_device", TORCH_FN(expect_device));
  m.impl("expect_same_device", TORCH_FN(expect_same_device));
  implement_unary_ops(m, UnaryLayer::kBackend);
}

void fall_through_metadata_ops(torch::Library& m) {
  for (const char* name : {"shape_as_tensor", "is_type", "expect_device", "expect_same_device"}) {
    m.impl(name, torch::CppFunction::makeFallthrough());
  }
}

// The default fallbacks for lazy conjugation and negation copy their arguments, and cannot
// handle a mutating op that returns nothing. Our kernels honour the bits themselves.
void fall_through_math_bits(torch::Library& m) {
  fall_through_metadata_ops(m);
  fall_through_unary_ops(m);
  m.impl("compare", torch::CppFunction::makeFallthrough());
}

// torch.jit.trace cannot record a Device argument of a custom op, so it is given a string.
void trace_expect_device(const at::Tensor& x, c10::Device device, std::string_view label) {
  static const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow("devcheck::_expect_named_device", "");
  c10::Stack stack{x, device.str(), label};
  op.callBoxed(stack);
}

void expect_named_device(const at::Tensor& x, std::string_view device, std::string_view label) {
  expect_device(x, c10::Device(std::string(device)), label);
}

}  // namespace

TORCH_LIBRARY_IMPL(devcheck, CPU, m) {
  implement_host_ops(m);
  m.impl("compare", TORCH_FN(compare_cpu));
  m.impl("_compare_as_on_cuda", TORCH_FN(compare_as_on_cuda));
}

TORCH_LIBRARY_IMPL(devcheck, CUDA, m) {
  implement_host_ops(m);
}

// Sparse layouts and other devices, so that a misplaced tensor there gets the same error.
TORCH_LIBRARY_IMPL(devcheck, CompositeExplicitAutograd, m) {
  implement_host_ops(m);
  m.impl("_expect_named_device", TORCH_FN(expect_named_device));
}

TORCH_LIBRARY_IMPL(devcheck, NestedTensorCPU, m) {
  implement_host_ops(m);
}

TORCH_LIBRARY_IMPL(devcheck, NestedTensorCUDA, m) {
  implement_host_ops(m);
}

TORCH_LIBRARY_IMPL(devcheck, Autograd, m) {
  fall_through_metadata_ops(m);
  m.impl("compare", torch::CppFunction::makeFallthrough());
  implement_unary_ops(m, UnaryLayer::kAutograd);
}

TORCH_LIBRARY_IMPL(devcheck, Functionalize, m) {
  implement_unary_ops(m, UnaryLayer::kFunctionalize);
}

// ATen's own batching rules do the work. The other vmap rules are in Python.
TORCH_LIBRARY_IMPL(devcheck, FuncTorchBatched, m) {
  m.impl("is_type", TORCH_FN(is_type));
  implement_unary_ops(m, UnaryLayer::kBackend);
}

TORCH_LIBRARY_IMPL(devcheck, Tracer, m) {
  m.impl("expect_device", TORCH_FN(trace_expect_device));
}

TORCH_LIBRARY_IMPL(devcheck, Conjugate, m) {
  fall_through_math_bits(m);
}

TORCH_LIBRARY_IMPL(devcheck, Negative, m) {
  fall_through_math_bits(m);
}

}  // namespace devcheck::ops
