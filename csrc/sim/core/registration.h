// Permanent registrations with the dispatcher.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>

namespace devcheck::sim {

inline constexpr const char* kRegistrar = "registered by torch_devcheck";
inline constexpr c10::DispatchKeySet kAfterBackendSelect(
    c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);

// CPU for CUDA, SparseCPU for SparseCUDA, and so on.
inline c10::DispatchKey cpu_key_for(c10::DispatchKey key) {
  return c10::toRuntimePerBackendFunctionalityKey(
      c10::toFunctionalityKey(key), c10::BackendComponent::CPUBit);
}

// By "namespace::name.overload".
inline std::optional<c10::OperatorHandle> find_op(const std::string& name) {
  const size_t dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
}

class NoWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  const c10::WarningUtils::WarningHandlerGuard guard_{this};
};

inline void register_kernel(
    const c10::OperatorHandle& op, c10::DispatchKey key, c10::KernelFunction kernel) {
  const NoWarnings quiet;  // overriding a CUDA wheel's kernels is the point
  new c10::RegistrationHandleRAII(
      c10::Dispatcher::singleton().registerImpl(
          op.operator_name(), key, std::move(kernel), std::nullopt, nullptr, kRegistrar));
}

template <typename Kernel, typename... Args>
void register_functor(const c10::OperatorHandle& op, c10::DispatchKey key, Args&&... args) {
  register_kernel(
      op, key,
      c10::KernelFunction::makeFromBoxedFunctor(
          std::make_unique<Kernel>(std::forward<Args>(args)...)));
}

// For hot ops, whose arguments are then not copied to a stack and back.
template <typename Kernel, typename... Args>
void register_unboxed(const c10::OperatorHandle& op, c10::DispatchKey key, Args&&... args) {
  register_kernel(
      op, key,
      c10::KernelFunction::makeFromUnboxedFunctor</*AllowLegacyTypes=*/false, Kernel>(
          std::make_unique<Kernel>(std::forward<Args>(args)...)));
}

}  // namespace devcheck::sim
