// What a compiled kernel is given. Its parameters' types come from the name of the host function
// that launches it; the kernel itself is never read.
#pragma once

#include <string>
#include <vector>

#include "sim/runtime/launch.h"

namespace devcheck::sim {

struct KernelPointer {
  int position;
  const void* address;
  bool is_const;
};

struct KernelArguments {
  std::string kernel;  // its name; empty if its library is stripped
  std::vector<KernelPointer> pointers;
  // Device addresses that it may have got in an integer or a structure. Some are strays.
  std::vector<const void*> possible_pointers;
  bool is_complete = true;  // or else it may reach memory that `pointers` does not name
};

KernelArguments arguments_of(const KernelCall& call);

}  // namespace devcheck::sim
