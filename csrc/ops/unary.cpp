#include "ops/unary.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <devcheck/checks.h>

#include "ops/defined.h"

namespace devcheck::ops {
namespace {

enum class Form { kFunctional, kInPlace, kOut };

struct Overload {
  std::string name;
  Form form;

  std::string overload_name() const { return form == Form::kOut ? "out" : ""; }
  std::string full_name() const { return form == Form::kOut ? name + ".out" : name; }

  // Mutating forms return nothing: returning the argument needs tags that torch 2.11 lacks.
  std::string schema() const {
    switch (form) {
      case Form::kFunctional:
        return full_name() + "(Tensor x) -> Tensor";
      case Form::kInPlace:
        return full_name() + "(Tensor(a!) x) -> ()";
      default:
        return full_name() + "(Tensor x, *, Tensor(a!) out) -> ()";
    }
  }
};

std::vector<Overload> overloads() {
  std::vector<Overload> all;
  for (const std::string name : kUnaryOps) {
    all.push_back({name, Form::kFunctional});
    all.push_back({name + "_", Form::kInPlace});
    all.push_back({name, Form::kOut});
  }
  return all;
}

bool needs_derivative(const at::Tensor& tensor) {
  return (c10::GradMode::is_enabled() && tensor.requires_grad()) ||
         tensor._fw_grad(/*level=*/0).defined();
}

// Boxed, because ATen's overload takes the same stack: one class serves all 75 overloads.
class UnaryKernel final : public c10::OperatorKernel {
 public:
  UnaryKernel(const Overload& overload, UnaryLayer layer)
      : name_("devcheck::" + overload.full_name()),
        form_(overload.form),
        layer_(layer),
        aten_(
            c10::Dispatcher::singleton().findSchemaOrThrow(
                ("aten::" + overload.name).c_str(), overload.overload_name().c_str())) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, form_ == Form::kOut ? 2 : 1);
    const at::Tensor& x = arguments.front().toTensor();
    check_defined(name_, {"x", x});
    if (form_ == Form::kOut) {
      validate(x, arguments.back().toTensor());
    }
    // With a derivative to record, ATen's op records it, so every autograd feature is ATen's own.
    if (layer_ == UnaryLayer::kAutograd && !needs_derivative(x)) {
      at::AutoDispatchBelowAutograd below_autograd;
      op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
      return;
    }
    aten_.callBoxed(stack);
    if (form_ != Form::kFunctional) {
      stack->pop_back();
    }
  }

 private:
  void validate(const at::Tensor& x, const at::Tensor& out) const {
    check_defined(name_, {"out", out});
    check_out(name_, {"out", out}, {{"x", x}});
    if (layer_ == UnaryLayer::kAutograd) {
      TORCH_CHECK(
          !needs_derivative(x) && !needs_derivative(out), name_,
          ": out= does not support automatic differentiation, but `",
          needs_derivative(x) ? "x" : "out",
          "` requires grad. Drop out=, or call it under torch.no_grad().");
    } else if (layer_ == UnaryLayer::kFunctionalize) {
      // A functional graph holds ATen's op alone; this keeps the check in it.
      static const auto guard =
          c10::Dispatcher::singleton().findSchemaOrThrow("devcheck::expect_same_device", "");
      c10::Stack call{c10::List<at::Tensor>({x, out}), name_ + "(x, out)"};
      guard.callBoxed(call);
    }
  }

  const std::string name_;
  const Form form_;
  const UnaryLayer layer_;
  const c10::OperatorHandle aten_;
};

}  // namespace

void define_unary_ops(torch::Library& library) {
  for (const Overload& overload : overloads()) {
    library.def(overload.schema().c_str(), {at::Tag::pt2_compliant_tag});
  }
}

void implement_unary_ops(torch::Library& library, UnaryLayer layer) {
  for (const Overload& overload : overloads()) {
    if (layer != UnaryLayer::kFunctionalize || overload.form != Form::kFunctional) {
      library.impl(
          overload.full_name().c_str(),
          torch::CppFunction::makeFromBoxedFunctor(std::make_unique<UnaryKernel>(overload, layer)));
    }
  }
}

void fall_through_unary_ops(torch::Library& library) {
  for (const Overload& overload : overloads()) {
    library.impl(overload.full_name().c_str(), torch::CppFunction::makeFallthrough());
  }
}

}  // namespace devcheck::ops
