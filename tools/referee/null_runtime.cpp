// A CUDA runtime in which no kernel runs. Device memory is zeroed host memory, and copies work.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "null_libraries.h"
#include "sim/runtime/launch.h"

namespace devcheck::referee {
namespace {

using namespace sim;

struct Machine {
  int devices = 0;
  size_t memory = 0;
  std::string properties;
  std::map<int, int> attributes;
  size_t largest_copy = SIZE_MAX;  // within the device, or of a fill
};
Machine& machine = immortal<Machine>();

struct Allocation {
  size_t bytes;
  int device;  // -1 for pinned memory
  bool was_uploaded = false;
};
struct Heap {
  std::map<uintptr_t, Allocation> allocations;

  Allocation* find(const void* pointer) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    auto next = allocations.upper_bound(address);
    const bool is_within =
        next != allocations.begin() && address - (--next)->first < next->second.bytes;
    return is_within ? &next->second : nullptr;
  }
};

thread_local int current_device = 0;

struct NullKernels {
  static void launched(const Launch&, const LaunchVerdict&, const KernelCall&) {}
  static size_t shared_memory_optin() { return machine.attributes[97]; }
};
using Kernels = Launcher<NullKernels>;

CudaError register_memory(void* pointer, size_t bytes, int device) {
  Locked<Heap>()->allocations[reinterpret_cast<uintptr_t>(pointer)] = {bytes, device};
  return kSuccess;
}

size_t unregister_memory(void* pointer) {
  const auto entry = Locked<Heap>()->allocations.extract(reinterpret_cast<uintptr_t>(pointer));
  return entry ? entry.mapped().bytes : 0;
}

constexpr size_t kSmall = 1 << 16;

// Pages that nothing touches cost nothing, so a large tensor is cheap.
CudaError allocate(void** pointer, size_t bytes, int device) {
  bytes = std::max<size_t>(bytes, 1);
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (bytes <= kSmall) {
    *pointer = std::memset(std::aligned_alloc(512, (bytes + 511) / 512 * 512), 0, bytes);
  } else {
    *pointer = bytes > machine.memory ? MAP_FAILED
                                      : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  }
  return *pointer == MAP_FAILED ? Kernels::fail(kOutOfMemory)
                                : register_memory(*pointer, bytes, device);
}

CudaError release(void* pointer) {
  if (const size_t bytes = unregister_memory(pointer); bytes <= kSmall) {
    std::free(pointer);
  } else {
    munmap(pointer, bytes);
  }
  return kSuccess;
}

CudaError copy(void* to, const void* from, size_t bytes) {
  const Locked<Heap> heap;
  const auto on_device = [&](const void* pointer) {
    Allocation* found = heap->find(pointer);
    return found != nullptr && found->device >= 0 ? found : nullptr;
  };
  const Allocation* source = on_device(from);
  const bool is_skipped = bytes > machine.largest_copy && source != nullptr && on_device(to);
  if (!is_skipped) {
    std::memmove(to, from, bytes);
  }
  const bool is_garbage = source != nullptr && (is_skipped || !source->was_uploaded);
  if (Allocation* target = on_device(to)) {
    target->was_uploaded = !is_garbage;
  } else {
    guesses += is_garbage;
  }
  return kSuccess;
}

CudaError fill(void* to, int value, size_t bytes) {
  if (bytes <= machine.largest_copy) {
    std::memset(to, value, bytes);
  }
  return kSuccess;
}

CudaError describe_pointer(PointerAttributes* attributes, void* pointer) {
  const Locked<Heap> heap;
  const Allocation* found = heap->find(pointer);
  *attributes = {0, -2, nullptr, nullptr};
  if (found != nullptr) {
    *attributes = {found->device < 0 ? 1 : 2, std::max(found->device, 0), pointer, pointer};
  }
  return kSuccess;
}

template <typename Value>
CudaError give(Value* place, std::type_identity_t<Value> value) {
  *place = value;
  return kSuccess;
}

CudaError set_device(int device) {
  return device >= 0 && device < machine.devices ? give(&current_device, device)
                                                 : Kernels::fail(kInvalidDevice);
}

CudaError get_properties(void* to) {
  std::memcpy(to, machine.properties.data(), machine.properties.size());
  return kSuccess;
}

// For expandable segments, whose pages are then there already.
CudaError reserve_addresses(void** start, size_t bytes) {
  constexpr size_t kAlignment = 2 << 20;
  constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE;  // shared, to escape the cap
  void* mapped = mmap(nullptr, bytes + kAlignment, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  *start = static_cast<char*>(mapped) + -reinterpret_cast<uintptr_t>(mapped) % kAlignment;
  return mapped == MAP_FAILED ? kOutOfMemory : register_memory(*start, bytes, current_device);
}

CudaError find_driver_function(const char* name, void** function, int, uint64_t, int* status) {
  const bool reserves = std::string_view(name) == "cuMemAddressReserve";
  *function = reserves ? address_of(reserve_addresses) : address_of(succeed);
  return status != nullptr ? give(status, 0) : kSuccess;
}

void* find_runtime_function(std::string_view symbol) {
  static const std::map<std::string_view, void*> functions{
      {"cudaGetDeviceCount", address_of(+[](int* count) { return give(count, machine.devices); })},
      {"cudaGetDevice", address_of(+[](int* device) { return give(device, current_device); })},
      {"cudaSetDevice", address_of(set_device)},
      {"cudaGetDeviceProperties", address_of(get_properties)},
      {"cudaGetDeviceProperties_v2", address_of(get_properties)},
      {"cudaDeviceGetAttribute",
       address_of(+[](int* value, int name) { return give(value, machine.attributes[name]); })},
      {"cudaDriverGetVersion", address_of(+[](int* version) { return give(version, 13020); })},
      {"cudaDeviceGetStreamPriorityRange",
       address_of(+[](int* least, int* most) { return give(least, 0), give(most, -5); })},
      {"cudaMemGetInfo", address_of(+[](size_t* free, size_t* total) {
         return give(free, machine.memory), give(total, machine.memory);
       })},
      {"cudaMalloc",
       address_of(+[](void** to, size_t bytes) { return allocate(to, bytes, current_device); })},
      {"cudaHostAlloc",
       address_of(+[](void** to, size_t bytes) { return allocate(to, bytes, -1); })},
      {"cudaFree", address_of(release)},
      {"cudaFreeHost", address_of(release)},
      {"cudaHostRegister",
       address_of(+[](void* at, size_t bytes) { return register_memory(at, bytes, -1); })},
      {"cudaHostUnregister", address_of(+[](void* at) { return unregister_memory(at), kSuccess; })},
      {"cudaMemcpy", address_of(copy)},
      {"cudaMemcpyAsync", address_of(copy)},
      {"cudaMemcpyPeerAsync", address_of(+[](void* to, int, void* from, int, size_t size) {
         return copy(to, from, size);
       })},
      {"cudaMemset", address_of(fill)},
      {"cudaMemsetAsync", address_of(fill)},
      {"cudaPointerGetAttributes", address_of(describe_pointer)},
      {"cudaGetDriverEntryPointByVersion", address_of(find_driver_function)}};
  const auto found = functions.find(symbol);
  if (found != functions.end()) {
    return found->second;
  }
  void* launcher = Kernels::find(symbol);
  return launcher != nullptr ? launcher : find_library_function(symbol);
}

// PyTorch reaches the driver, and compiles kernels at run time, through functions of its own.
void* find_torch_function(std::string_view symbol) {
  using Pair = std::pair<void*, void*>;
  if (symbol.starts_with("_ZN2at4cuda3jit18jit_pwise_function")) {
    return address_of(+[] { return Pair(address_of(succeed), address_of(succeed)); });
  }
  if (symbol.starts_with("_ZN2at4cuda6detail6_stubs15cuCtxGetCurrent")) {
    return address_of(+[](void** context) { return give(context, &machine); });
  }
  if (symbol.starts_with("_ZN2at4cuda6detail6_stubs26cuDevicePrimaryCtxGetState")) {
    return address_of(
        +[](int, int* flags, int* active) { return give(flags, 0), give(active, 1); });
  }
  if (symbol.starts_with("_ZN3c104cuda17get_fabric_access")) {  // it would ask NVML
    return address_of(+[] { return false; });
  }
  constexpr std::string_view kStubs = "_ZN2at4cuda6detail6_stubs";
  const bool is_driver = symbol.starts_with(kStubs) && symbol.substr(kStubs.size() + 2, 2) == "cu";
  return is_driver || symbol.starts_with("_ZN2at4cuda3jit28launch_jitted_pwise_function")
             ? address_of(succeed)
             : nullptr;
}

}  // namespace

extern "C" {

void referee_set_attribute(int name, int value) {
  machine.attributes[name] = value;
}

void referee_start(int devices, size_t memory, const char* properties, size_t bytes) {
  machine.devices = devices;
  machine.memory = memory;
  machine.properties.assign(properties, bytes);
  for (const auto& library : platform::loaded_libraries()) {
    if (library->name().starts_with("libcudart")) {
      library->redirect_exports(find_runtime_function);
    } else if (library->path().find("-packages/nvidia/") == std::string::npos) {
      library->redirect_imports(find_runtime_function);
    }
    if (library->name() == "libtorch_cuda.so" || library->name() == "libc10_cuda.so") {
      library->redirect_definitions(find_torch_function);
    }
  }
}

void referee_skip_large_copies() {
  machine.largest_copy = kSmall;
}

int referee_garbage_reads() {
  return guesses;
}
}

}  // namespace devcheck::referee
