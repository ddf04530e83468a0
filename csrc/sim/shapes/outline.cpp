#include "sim/shapes/outline.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/InferenceMode.h>

#include "sim/calls/rules.h"
#include "sim/calls/views.h"
#include "sim/core/fork_safe.h"
#include "sim/shapes/placeholders.h"

namespace devcheck::sim {
namespace {

constexpr size_t kMostOutlines = 20'000;

using Outlines = std::unordered_map<std::string, std::shared_ptr<const Outline>>;

void append_numbers(std::string& key, c10::IntArrayRef numbers) {
  key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t));
}

void append(std::string& key, const c10::IValue& argument) {
  key += argument.tagKind();
  if (argument.isTensor() && argument.toTensor().defined()) {
    const at::Tensor& tensor = argument.toTensor();
    append_numbers(
        key, {static_cast<int64_t>(tensor.scalar_type()), is_number(tensor), tensor.dim()});
    append_numbers(key, tensor.sizes());
    append_numbers(key, tensor.strides());
  } else if (argument.isList()) {
    append_numbers(key, {static_cast<int64_t>(argument.toListRef().size())});
    for (const c10::IValue& member : argument.toListRef()) {
      append(key, member);
    }
  } else if (argument.isInt() || argument.isDouble()) {
    append_numbers(
        key, {argument.isInt() ? argument.toInt() : std::bit_cast<int64_t>(argument.toDouble())});
  } else if (!argument.isGenerator() && !argument.isTensor()) {
    key += c10::str(argument, '\0');
  }
}

// A new tensor each time, so that nothing which is kept has a Python object.
at::Tensor on_meta(const at::Tensor& tensor) {
  return at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

// False where the result's size depends on values that the Meta kernel lacks.
bool run_on_meta(const c10::OperatorHandle& op, c10::Stack& call) {
  const c10::impl::ForceDispatchKeyGuard plain(
      c10::default_included_set, c10::default_excluded_set);
  const NoTorchFunction no_modes;
  const Computing computing;
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &call);
    return true;
  } catch (const std::exception&) {
    rethrow_if_interrupted();
    return false;
  }
}

// For ops that have no Meta kernel, and whose results are like their arguments.
bool mirror_arguments(const c10::OperatorHandle& op, Outline& outline) {
  constexpr std::string_view kMask = "a mask like the first result";
  static const auto& models = *new std::map<std::string_view, std::vector<std::string_view>>{
      {"fake_quantize_per_tensor_affine_cachemask", {"self", kMask}},
      {"_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", {"self", kMask}},
      {"fake_quantize_per_channel_affine_cachemask", {"self", kMask}},
      {"_fake_quantize_learnable_per_tensor_affine", {"self"}},
      {"_fake_quantize_learnable_per_channel_affine", {"self"}},
      {"_fake_quantize_learnable_per_tensor_affine_backward", {"self", "scale", "zero_point"}},
      {"_fake_quantize_learnable_per_channel_affine_backward", {"self", "scale", "zero_point"}},
      {"_sample_dirichlet", {"self"}},
      {"_dirichlet_grad", {"x"}},
      {"_standard_gamma_grad", {"self"}},
      {"multi_margin_loss_backward", {"self"}},
      {"multilabel_margin_loss_backward", {"self"}},
      {"_ctc_loss_backward", {"log_probs"}}};
  const c10::FunctionSchema& schema = op.schema();
  const auto found =
      models.find(std::string_view(schema.name()).substr(schema.name().rfind(':') + 1));
  if (!schema.name().starts_with("aten::") || schema.is_mutable() || found == models.end()) {
    return false;
  }
  outline.results.clear();
  for (const std::string_view name : found->second) {
    const at::Tensor model =
        (name == kMask ? outline.results[0]
                       : outline.arguments[schema.argumentIndexWithName(name).value()])
            .toTensor();
    outline.results.emplace_back(
        at::Tensor(
            at::detail::empty_strided_meta(
                model.sizes(), model.strides(), name == kMask ? at::kBool : model.scalar_type())));
  }
  return true;
}

std::shared_ptr<const Outline> make_outline(
    const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const c10::InferenceMode normal_mode(false);  // for the arguments too, which may be changed
  auto outline = std::make_shared<Outline>();
  if (op.schema().returns().empty() &&
      std::ranges::none_of(op.schema().arguments(), &c10::Argument::is_out)) {
    return outline;
  }
  outline->arguments = arguments.vec();
  for (c10::IValue& argument : outline->arguments) {
    map_tensors(argument, [](const at::Tensor& it) { return is_number(it) ? it : on_meta(it); });
    if (argument.isDevice()) {
      argument = c10::Device(c10::kMeta);
    } else if (argument.isGenerator()) {
      argument = c10::IValue();
    }
  }
  outline->results = outline->arguments;
  if (!run_on_meta(op, outline->results) && !mirror_arguments(op, *outline)) {
    return nullptr;
  }
  for (c10::Stack* values : {&outline->arguments, &outline->results}) {
    for (c10::IValue& value : *values) {
      map_tensors(value, on_meta);
    }
  }
  return outline;
}

}  // namespace

std::shared_ptr<const Outline> outline_of(
    const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  std::string key = c10::toString(op.operator_name());
  append_numbers(key, {static_cast<int64_t>(c10::get_default_dtype_as_scalartype())});
  for (const c10::IValue& argument : arguments) {
    append(key, argument);
  }
  {
    const Locked<Outlines> known;
    if (const auto found = known->find(key); found != known->end()) {
      return found->second;
    }
  }
  const auto outline = make_outline(op, arguments);
  Outlines forgotten;
  const Locked<Outlines> known;
  if (known->size() >= kMostOutlines) {
    known->swap(forgotten);
  }
  return known->try_emplace(std::move(key), outline).first->second;
}

}  // namespace devcheck::sim
