#include "sim/runtime/kernel_arguments.h"

#include <c10/util/Type.h>

#include <cstring>
#include <optional>

#include "sim/platform/memory.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

enum class KernelParameter { kNumber, kWideInteger, kPointer, kConstPointer, kTable, kOpaque };

struct KernelSignature {
  std::string name;
  std::optional<std::vector<KernelParameter>> parameters;
};

KernelParameter parameter_of_type(std::string_view type) {
  constexpr std::array kNumbers{"bool",          "char",   "signed char",  "unsigned char",
                                "short",         "int",    "unsigned int", "unsigned short",
                                "float",         "double", "c10::Half",    "c10::BFloat16",
                                "__nv_bfloat16", "__half"};
  if (type.ends_with("**") || type.ends_with("* const*")) {
    return KernelParameter::kTable;
  }
  if (type.ends_with('*')) {
    return type.ends_with(" const*") ? KernelParameter::kConstPointer : KernelParameter::kPointer;
  }
  // PyTorch's accessors begin with their pointer.
  if (type.substr(0, type.find('<')).ends_with("PackedTensorAccessor")) {
    return KernelParameter::kPointer;
  }
  if (type.ends_with("long")) {
    return KernelParameter::kWideInteger;
  }
  const bool is_number = std::find(kNumbers.begin(), kNumbers.end(), type) != kNumbers.end();
  return is_number ? KernelParameter::kNumber : KernelParameter::kOpaque;
}

// Of "void space::kernel<T, 2>(float const*, int)", or of a C function's bare name.
KernelSignature parse_signature(const std::string& text) {
  if (!text.ends_with(')')) {
    return {text, std::nullopt};
  }
  std::vector<KernelParameter> parameters;
  size_t end = text.size() - 1, at = end;
  for (int depth = 1; depth > 0;) {
    if (at-- == 0) {
      return {text, std::nullopt};
    }
    depth +=
        (std::strchr(")>]}", text[at]) != nullptr) - (std::strchr("(<[{", text[at]) != nullptr);
    if (depth == 0 || (depth == 1 && text[at] == ',')) {
      if (const size_t first = text.find_first_not_of(' ', at + 1); first < end) {
        parameters.insert(parameters.begin(), parameter_of_type(text.substr(first, end - first)));
      }
      end = at;
    }
  }
  const std::string name = text.substr(0, std::min(at, text.find('<')));
  return {
      name.substr(name.find_last_of(": ") + 1),
      text[at] == '(' ? std::optional(parameters) : std::nullopt};
}

KernelSignature signature_of(const void* kernel) {
  using Known = std::map<const void*, KernelSignature>;
  if (const Locked<Known> known; known->contains(kernel)) {
    return known->at(kernel);
  }
  const std::string symbol = platform::function_name_at(kernel);
  KernelSignature signature =
      parse_signature(symbol.starts_with("_Z") ? c10::demangle(symbol.c_str()) : symbol);
  return Locked<Known>()->emplace(kernel, std::move(signature)).first->second;
}

// nvcc's launch code keeps the arguments on the stack, just above the frame that calls us.
[[gnu::noinline, gnu::no_sanitize_address]] std::vector<const void*> device_addresses_on_stack(
    void** arguments) {
  constexpr size_t kSearched = 16 << 10;  // the arguments take 4 KiB at most, and are copied
  const auto* word = static_cast<const void* const*>(__builtin_frame_address(0));
  const auto* end = static_cast<const void* const*>(platform::end_of_stack());
  std::vector<const void*> found;
  if (word < arguments && arguments < end) {
    end = std::min<decltype(end)>(end, arguments + kSearched / sizeof *word);
    for (; word < end; ++word) {
      if (const void* const value = *word; is_device_address(value)) {
        found.push_back(value);
      }
    }
  }
  return found;
}

}  // namespace

KernelArguments arguments_of(const KernelCall& call) {
  const KernelSignature signature = signature_of(call.kernel);
  KernelArguments found{signature.name, {}, {}, signature.parameters.has_value()};
  for (int i = 0;
       call.arguments != nullptr && signature.parameters && i < std::ssize(*signature.parameters);
       ++i) {
    const KernelParameter kind = (*signature.parameters)[i];
    found.is_complete &= kind != KernelParameter::kOpaque && kind != KernelParameter::kTable;
    if (kind == KernelParameter::kNumber || kind == KernelParameter::kOpaque) {
      continue;
    }
    const void* address = nullptr;
    std::memcpy(&address, call.arguments[i], sizeof address);
    if (kind == KernelParameter::kWideInteger) {
      found.possible_pointers.push_back(address);
    } else if (address != nullptr) {
      found.pointers.push_back({i, address, kind == KernelParameter::kConstPointer});
    }
  }
  if (!found.is_complete) {
    std::ranges::copy(
        device_addresses_on_stack(call.arguments), std::back_inserter(found.possible_pointers));
  }
  return found;
}

}  // namespace devcheck::sim
