#include "ops/nested.h"

#include <ATen/core/class_type.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <devcheck/checks.h>

#include <algorithm>

namespace devcheck::ops {
namespace {

struct Found {
  std::string name;
  at::Tensor tensor;

  operator Argument() const { return {name, tensor}; }
};

bool is_container(const c10::IValue& value) {
  return value.isTuple() || value.isList() || value.isGenericDict() || value.isObject();
}

// The order and the names are those of _devcheck/support/containers.py.
void find_tensors(const c10::IValue& value, const std::string& name, std::vector<Found>& found) {
  if (value.isTensor() && value.toTensor().defined()) {
    found.push_back({name, value.toTensor()});
  } else if (value.isTuple()) {
    const auto& members = value.toTupleRef().elements();
    const auto type = value.toTupleRef().type<c10::TupleType>();
    const bool is_packed = type->name() && type->name()->name() == "PackedSequence";
    for (size_t i = 0; i < members.size(); ++i) {
      if (type->schema() == nullptr) {
        find_tensors(members[i], c10::str(name, "[", i, "]"), found);
      } else if (
          const auto& field = type->schema()->arguments()[i].name();
          !is_packed || field != "batch_sizes") {
        find_tensors(members[i], name + "." + field, found);
      }
    }
  } else if (value.isList()) {
    const auto members = value.toListRef();
    for (size_t i = 0; i < members.size(); ++i) {
      find_tensors(members[i], c10::str(name, "[", i, "]"), found);
    }
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const char* quote = entry.key().isString() ? "'" : "";
      find_tensors(entry.value(), c10::str(name, "[", quote, entry.key(), quote, "]"), found);
    }
  } else if (value.isObject()) {
    const c10::ivalue::Object& object = value.toObjectRef();
    for (size_t i = 0; i < object.slots().size(); ++i) {
      find_tensors(object.getSlot(i), name + "." + object.type()->getAttributeName(i), found);
    }
  }
}

std::vector<Found> tensors_in(const c10::IValue& value, const std::string& name) {
  std::vector<Found> found;
  find_tensors(value, name, found);
  return found;
}

std::vector<Found> guarded_tensors(
    const char* op, const c10::IValue& value, const c10::IValue& label, const char* unlabelled) {
  const std::string name = label.toStringRef().empty() ? unlabelled : label.toStringRef();
  TORCH_CHECK_TYPE(
      value.isTensor() || is_container(value), op, ": expected a tensor for `", name, "`, but got ",
      value.tagKind(), ".");
  return tensors_in(value, name);
}

void expect_device_within(const c10::OperatorHandle&, c10::Stack* stack) {
  const char* op = "devcheck::expect_device";
  const auto arguments = torch::jit::pop(*stack, 3);
  for (const Found& each : guarded_tensors(op, arguments[0], arguments[2], "x")) {
    check_device(op, each, arguments[1].toDevice());
  }
}

void expect_same_device_within(const c10::OperatorHandle&, c10::Stack* stack) {
  const char* op = "devcheck::expect_same_device";
  const auto arguments = torch::jit::pop(*stack, 2);
  TORCH_CHECK_TYPE(
      !arguments[0].isTensor(), "expect_same_device takes one list: expect_same_device([a, b]).");
  const auto found = guarded_tensors(op, arguments[0], arguments[1], "tensors");
  for (const Found& each : found) {
    check_same_device(op, {found[0], each});
  }
}

void check_out_within(const c10::OperatorHandle&, c10::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, 2);
  auto inputs = tensors_in(arguments[1], "inputs");
  const auto is_scalar = [](const Found& it) { return it.tensor.is_cpu() && it.tensor.dim() == 0; };
  if (!std::ranges::all_of(inputs, is_scalar)) {
    std::erase_if(inputs, is_scalar);
  }
  for (const Found& out : tensors_in(arguments[0], "out")) {
    for (const Found& input : inputs) {
      check_out("check_out", out, {input});
    }
  }
}

template <c10::KernelFunction::BoxedKernelFunction* kernel>
void define(torch::Library& library, const char* schema) {
  // TorchScript deletes a call without results unless its alias analysis is conservative.
  library.def(
      torch::schema(schema, c10::AliasAnalysisKind::CONSERVATIVE),
      torch::CppFunction::makeFromBoxedFunction<kernel>());
}

}  // namespace

void define_nested_guards(torch::Library& library) {
  define<expect_device_within>(
      library, "_expect_device_within(Any x, Device device, str label) -> ()");
  define<expect_same_device_within>(
      library, "_expect_same_device_within(Any tensors, str label) -> ()");
  define<check_out_within>(library, "_check_out_within(Any out, Any inputs) -> ()");
}

}  // namespace devcheck::ops
