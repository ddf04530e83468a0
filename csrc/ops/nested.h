// The guards as TorchScript calls them: on values of any type, whose containers only C++ can open.
#pragma once

#include <torch/library.h>

namespace devcheck::ops {

void define_nested_guards(torch::Library& library);

}  // namespace devcheck::ops
