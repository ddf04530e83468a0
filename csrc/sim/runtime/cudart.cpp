// Which of a library's calls go to the stand-ins.
#include "sim/runtime/cudart.h"

#include <algorithm>
#include <array>
#include <set>

#include "sim/core/devices.h"
#include "sim/platform/libraries.h"
#include "sim/runtime/callers.h"
#include "sim/runtime/functions.h"

namespace devcheck::sim {
namespace {

using platform::address_of;
using platform::LoadedLibrary;

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

bool works_without_a_gpu(std::string_view symbol) {
  return contains_any(
      symbol, {"Error", "Status", "Version", "GetProperty", "Destroy", "egister", "InitModule"});
}

void refuse_runtime_call() {
  refuse_callers("a call of a CUDA runtime function that has no stand-in");
}

void refuse_library_call() {
  refuse_callers("a call of cuBLAS, cuDNN or another CUDA library");
}

bool is_library_function(std::string_view symbol) {
  constexpr std::array kPrefixes{"cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return symbol.starts_with(prefix); });
}

bool is_nvidias(const LoadedLibrary& library) {
  const std::string_view name = library.name().substr(library.name().starts_with("lib") ? 3 : 0);
  return is_library_function(name) || name.starts_with("cudart") ||
         contains_any(
             library.path(),
             {"-packages/nvidia/", "/libcuda.so", "/libnccl", "/libnv", "/libcupti"});
}

// Python calls in with the GIL held, which guards this.
struct Patched {
  std::set<std::string> libraries;
  std::set<std::string, std::less<>> unanswered;  // the rest of libcudart's functions
} patched;

void take_over_exports(const LoadedLibrary& cudart) {
  cudart.redirect_exports([](std::string_view symbol) {
    void* ours = find_cudart_function(symbol);
    if (ours != nullptr || works_without_a_gpu(symbol)) {
      return ours;
    }
    patched.unanswered.emplace(symbol);
    return address_of(refuse_runtime_call);
  });
}

// Extensions take scratch memory from PyTorch's own caching allocator, which then calls us.
void start_caching_allocator() {
  for (const auto& library : platform::loaded_libraries()) {
    if (library->name() == "libc10_cuda.so") {
      void* init = library->find_definition(
          "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator4initEi");
      void* allocator =
          platform::find_export(library->path(), "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
      if (init != nullptr) {
        reinterpret_cast<void (*)(void*, int)>(init)(
            *static_cast<void**>(allocator), device_count());
      }
    }
  }
}

void take_over_imports(const LoadedLibrary& library) {
  const bool is_torch = is_torch_library(library.name());
  bool links_cudart = false, uses_allocator = false;
  library.redirect_imports([&](std::string_view symbol) -> void* {
    if (symbol.starts_with("_Z")) {
      uses_allocator |= symbol == "_ZN3c104cuda20CUDACachingAllocator9allocatorE";
      return symbol.substr(0, 16).find("4cuda") != symbol.npos ? find_torch_function(symbol)
                                                               : nullptr;
    }
    if (is_library_function(symbol)) {
      // Extensions get their handles from PyTorch, whose other calls we leave alone.
      const bool is_handle = symbol.ends_with("Create") || symbol.ends_with("Create_v2");
      return (is_torch ? is_handle : !works_without_a_gpu(symbol)) ? address_of(refuse_library_call)
                                                                   : nullptr;
    }
    if (!symbol.starts_with("cuda") && !symbol.starts_with("__cuda")) {
      return nullptr;
    }
    links_cudart |= symbol == "__cudaRegisterFatBinary";
    return !is_torch && patched.unanswered.contains(symbol) ? address_of(refuse_runtime_call)
                                                            : find_cudart_function(symbol);
  });
  if (uses_allocator && !is_torch) {
    start_caching_allocator();
  }
  if (!links_cudart && library.has_section(".nv_fatbin")) {  // nvcc links the runtime in by default
    library.redirect_definitions(find_cudart_function);
  }
}

}  // namespace

void stand_in_for_cudart() {
  auto fresh = platform::loaded_libraries();
  std::erase_if(
      fresh, [](const auto& each) { return !patched.libraries.insert(each->path()).second; });
  for (const auto& library : fresh) {
    if (library->name().starts_with("libcudart")) {
      take_over_exports(*library);
    }
  }
  for (const auto& library : fresh) {
    // The profiler in libtorch_cpu would start CUPTI if it saw a device.
    if (!is_nvidias(*library) && library->name() != "libtorch_cpu.so") {
      take_over_imports(*library);
    }
  }
}

}  // namespace devcheck::sim
