// The checked unary ops: validate, then hand the call to the ATen op of the same name.
#pragma once

#include <torch/library.h>

#include <array>

namespace devcheck::ops {

// The one table. Schemas, kernels, fakes and the Python functions all follow from it.
inline constexpr std::array kUnaryOps{"abs",   "acos", "asin",  "atan",  "ceil",    "cos", "cosh",
                                      "erf",   "erfc", "exp",   "expm1", "floor",   "log", "log10",
                                      "log1p", "log2", "round", "rsqrt", "sigmoid", "sin", "sinh",
                                      "sqrt",  "tan",  "tanh",  "trunc"};

enum class UnaryLayer {
  kBackend,
  kAutograd,
  kFunctionalize,
};

void define_unary_ops(torch::Library& library);
void implement_unary_ops(torch::Library& library, UnaryLayer layer);
void fall_through_unary_ops(torch::Library& library);

}  // namespace devcheck::ops
