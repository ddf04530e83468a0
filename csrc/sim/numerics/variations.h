// The ways in which a GPU's values may differ from the CPU's: TF32, sums that stay in half
// precision, and any order where CUDA promises none. They run on CUDA tensors, within the op's
// scope.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace devcheck::sim {

inline bool has_gpu_numerics = false;

struct VariedCall {
  c10::Stack& arguments;  // which become the results
  c10::function_ref<void(c10::Stack*)> run;
  std::optional<uint64_t> order;  // a seed; none where the program's settings fix the order
  bool rounds;                    // as a GPU does; or else only the order varies
  bool is_in_place;

  at::Tensor tensor(size_t position) const { return arguments[position].toTensor(); }
};

struct Variation {
  enum class Order {
    kFixed,
    kAny,     // among ties or writes, or as cuDNN picks its algorithm
    kAtomic,  // which cudnn.deterministic does nothing about
  };

  void (*run)(VariedCall& call) = nullptr;
  // For the call's arguments. `is_refused` if deterministic mode has no other kernel to give it.
  Order (*order)(c10::ArrayRef<c10::IValue> arguments, bool is_refused) = nullptr;
};

// Its functions are null for an op that does not vary.
Variation find_variation(const c10::FunctionSchema& schema, c10::DispatchKey key);

// The same seeds come in each run, and in each test.
uint64_t next_order();
void restart_orders();

}  // namespace devcheck::sim
