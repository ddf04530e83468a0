#include "sim/runtime/functions.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <cstring>
#include <set>

#include "sim/access/streams.h"
#include "sim/core/devices.h"
#include "sim/core/gpu.h"
#include "sim/core/reports.h"
#include "sim/runtime/callers.h"
#include "sim/runtime/cudart.h"
#include "sim/runtime/launch.h"
#include "sim/runtime/skipped_launch.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/made_up.h"
#include "sim/storage/pinned.h"

namespace devcheck::sim {
namespace {

struct Foreign {
  struct Allocated {
    c10::DataPtr pointer;
    size_t bytes;
  };

  std::map<void*, Allocated> allocations;
  std::set<uintptr_t> waiting_streams;
  bool host_has_waited = false;
  bool has_peer_access = false;
  std::vector<LaunchRecord> launches;
};
std::atomic<bool> is_recording{false};
thread_local uint64_t skipped_count = 0;

Precautions precautions_for(const Launch& launch, const KernelArguments& arguments) {
  const Locked<Foreign> foreign;
  const auto is_own = [&](const KernelPointer& pointer) {
    const auto after = foreign->allocations.upper_bound(const_cast<void*>(pointer.address));
    return after != foreign->allocations.begin() &&
           pointer.address <
               static_cast<char*>(std::prev(after)->first) + std::prev(after)->second.bytes;
  };
  return {
      foreign->host_has_waited || foreign->waiting_streams.contains(launch.stream),
      foreign->has_peer_access,
      arguments.is_complete && std::ranges::all_of(arguments.pointers, is_own)};
}

struct SkippedKernels {
  static size_t shared_memory_optin() { return gpu().shared_memory_optin(); }

  static void launched(const Launch& launch, const LaunchVerdict& verdict, const KernelCall& call) {
    const KernelArguments arguments = arguments_of(call);
    const Precautions precautions = precautions_for(launch, arguments);
    if (is_recording && !is_probing) {
      return Locked<Foreign>()->launches.push_back(
          {current_device(), launch.stream, precautions.has_ordered_stream, verdict.reason});
    }
    judge_launch(launch, verdict, arguments, precautions);
    if (is_probing || !is_shapes_only) {
      refuse_callers("a CUDA kernel launch");
    }
    ++skipped_count;
    make_up_what_it_could_write(arguments);
  }
};
using Kernels = Launcher<SkippedKernels>;

// The callers are C, and take errors as codes.
template <typename Action>
CudaError attempt(CudaError failure, const Action& action) {
  try {
    action();
    return kSuccess;
  } catch (const std::exception&) {
    return Kernels::fail(failure);
  }
}

template <typename Value>
CudaError give(Value* place, std::type_identity_t<Value> value) {
  *place = value;
  return kSuccess;
}

CudaError succeed() {
  return kSuccess;
}

const c10::impl::DeviceGuardImplInterface& guard() {
  return *c10::impl::getDeviceGuardImpl(c10::kCUDA);
}

c10::Stream new_stream(c10::DeviceIndex device) {
  return guard().getNewStream({c10::kCUDA, device}, 0);
}

CudaError choose_device(int device) {
  return device < 0 || device >= device_count()
             ? Kernels::fail(kInvalidDevice)
             : attempt(kInvalidDevice, [&] { set_device(static_cast<c10::DeviceIndex>(device)); });
}

CudaError get_properties(void* properties) {
  const std::string bytes = ask_device_properties();
  if (bytes.empty()) {
    refuse_callers("cudaGetDeviceProperties, without the cuda-bindings package,");
  }
  std::memcpy(properties, bytes.data(), bytes.size());
  return kSuccess;
}

CudaError allocate(void** pointer, size_t bytes, c10::Allocator* allocator) {
  return attempt(kOutOfMemory, [&] {
    c10::DataPtr block = allocator->allocate(bytes);
    *pointer = block.get();
    Locked<Foreign>()->allocations[*pointer] = {std::move(block), bytes};
  });
}

CudaError allocate_on_device(void** pointer, size_t bytes) {
  return allocate(pointer, bytes, device_allocator());
}

CudaError allocate_pinned(void** pointer, size_t bytes) {
  return allocate(pointer, bytes, pinned_allocator());
}

CudaError release(void* pointer) {
  const auto block = Locked<Foreign>()->allocations.extract(pointer);  // freed outside the lock
  return block || pointer == nullptr ? kSuccess : Kernels::fail(kInvalidValue);
}

CudaError copy(void* to, const void* from, size_t bytes) {
  return attempt(kInvalidValue, [&] {
    assume_all_is_over();
    device_allocator()->copy_data(to, from, bytes);
    assume_all_is_over();
  });
}

CudaError fill(void* to, int value, size_t bytes) {
  return copy(to, std::string(bytes, static_cast<char>(value)).data(), bytes);
}

CudaError describe_pointer(PointerAttributes* attributes, void* pointer) {
  const auto allocation = allocation_at(pointer);
  const int type = allocation ? 2 : is_pinned(pointer);
  return give(attributes, {type, allocation ? allocation->device : 0, pointer, pointer});
}

CudaError get_memory(size_t* free, size_t* total) {
  auto* allocator = static_cast<c10::DeviceAllocator*>(device_allocator());
  std::tie(*free, *total) = allocator->getMemoryInfo(current_device());
  return kSuccess;
}

// We do not follow another library's streams and events, so each of its waits may order anything.
CudaError wait_for_all() {
  assume_all_is_over();
  return kSuccess;
}

CudaError wait_for_event(uintptr_t stream) {
  Locked<Foreign>()->waiting_streams.insert(stream);
  return wait_for_all();
}

CudaError wait_on_host() {
  Locked<Foreign>()->host_has_waited = true;
  return wait_for_all();
}

CudaError enable_peer_access() {
  Locked<Foreign>()->has_peer_access = true;
  return kSuccess;
}

using Functions = std::map<std::string_view, void*>;

void add(Functions& functions, std::initializer_list<std::string_view> names, void* function) {
  for (const std::string_view name : names) {
    functions[name] = function;
  }
}

Functions cudart_functions() {
  Functions all{
      {"cudaGetDeviceCount", address_of(+[](int* count) { return give(count, device_count()); })},
      {"cudaGetDevice", address_of(+[](int* device) { return give(device, current_device()); })},
      {"cudaSetDevice", address_of(choose_device)},
      {"cudaDeviceGetAttribute",
       address_of(+[](int* value, int which) { return give(value, gpu().attribute(which)); })},
      {"cudaDriverGetVersion", address_of(+[](int* version) { return give(version, 13000); })},
      {"cudaDeviceGetStreamPriorityRange",
       address_of(+[](int* least, int* most) { return give(least, 0), give(most, -3); })},
      {"cudaDeviceCanAccessPeer", address_of(+[](int* can) { return give(can, 1); })},
      {"cudaEventElapsedTime", address_of(+[](float* time) { return give(time, 0); })},
      {"cudaDeviceEnablePeerAccess", address_of(enable_peer_access)},
      {"cudaMemGetInfo", address_of(get_memory)},
      {"cudaPointerGetAttributes", address_of(describe_pointer)},
      {"cudaHostRegister",
       address_of(+[](void* at, size_t bytes) { return pin(at, bytes), kSuccess; })},
      {"cudaHostUnregister", address_of(+[](void* at) { return unpin(at), kSuccess; })},
      {"cudaStreamWaitEvent", address_of(wait_for_event)}};
  add(all, {"cudaGetDeviceProperties", "cudaGetDeviceProperties_v2"}, address_of(get_properties));
  add(all, {"cudaMalloc", "cudaMallocAsync"}, address_of(allocate_on_device));
  add(all, {"cudaMallocHost", "cudaHostAlloc"}, address_of(allocate_pinned));
  add(all, {"cudaFree", "cudaFreeAsync", "cudaFreeHost"}, address_of(release));
  add(all, {"cudaMemcpy", "cudaMemcpyAsync"}, address_of(copy));
  add(all, {"cudaMemset", "cudaMemsetAsync"}, address_of(fill));
  add(all, {"cudaStreamIsCapturing", "cudaStreamGetCaptureInfo", "cudaStreamGetCaptureInfo_v2"},
      address_of(+[](void*, int* status) { return give(status, 0); }));
  add(all,
      {"cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority",
       "cudaEventCreate", "cudaEventCreateWithFlags"},
      address_of(+[](int64_t* handle) { return give(handle, foreign_stream()); }));
  add(all, {"cudaDeviceSynchronize", "cudaStreamSynchronize"}, address_of(wait_on_host));
  add(all, {"cudaStreamQuery", "cudaEventSynchronize", "cudaEventQuery"}, address_of(wait_for_all));
  // Work is done at once, so there is nothing to tune.
  add(all,
      {"cudaStreamDestroy", "cudaEventRecord", "cudaEventRecordWithFlags", "cudaEventDestroy",
       "cudaProfilerStart", "cudaProfilerStop", "cudaDeviceSetLimit", "cudaDeviceReset",
       "cudaSetDeviceFlags", "cudaDeviceSetCacheConfig", "cudaFuncSetCacheConfig",
       "cudaThreadExchangeStreamCaptureMode"},
      address_of(succeed));
  return all;
}

// A c10::cuda::CUDAStream is a c10::Stream and nothing more.
Functions torch_functions() {
  using Index = c10::DeviceIndex;
  const auto from_pool = address_of(+[](int, Index device) { return new_stream(device); });
  return {
      {"_ZN3c104cuda12device_countEv", address_of(device_count)},
      {"_ZN3c104cuda17hasPrimaryContextEa", address_of(+[] { return true; })},
      {"_ZN3c104cuda20getCurrentCUDAStreamEa",
       address_of(+[](Index device) { return guard().getStream({c10::kCUDA, device}); })},
      {"_ZN3c104cuda20getDefaultCUDAStreamEa",
       address_of(+[](Index device) { return guard().getDefaultStream({c10::kCUDA, device}); })},
      {"_ZN3c104cuda17getStreamFromPoolEba", from_pool},
      {"_ZN3c104cuda17getStreamFromPoolEia", from_pool},
      {"_ZN3c104cuda20setCurrentCUDAStreamENS0_10CUDAStreamE",
       address_of(+[](c10::Stream stream) { guard().exchangeStream(stream); })},
      {"_ZNK3c104cuda10CUDAStream6streamEv",
       address_of(+[](const c10::Stream* stream) { return stream->id(); })},
      {"_ZN2at4cuda22getCUDADeviceAllocatorEv", address_of(device_allocator)}};
}

void* look_up(const Functions& functions, std::string_view symbol) {
  const auto found = functions.find(symbol);
  return found != functions.end() ? found->second : nullptr;
}

}  // namespace

void* find_cudart_function(std::string_view symbol) {
  static const auto& functions = *new Functions(cudart_functions());
  // The forms for a default stream that is each thread's own.
  if (symbol.ends_with("_ptsz") || symbol.ends_with("_ptds")) {
    symbol.remove_suffix(5);
  }
  void* launcher = Kernels::find(symbol);
  return launcher != nullptr ? launcher : look_up(functions, symbol);
}

void* find_torch_function(std::string_view symbol) {
  static const auto& functions = *new Functions(torch_functions());
  return look_up(functions, symbol);
}

void record_launches() {
  is_recording = true;
}

std::vector<LaunchRecord> take_launches() {
  return std::exchange(Locked<Foreign>()->launches, {});
}

uint64_t skipped_launches() {
  return skipped_count;
}

bool reaches_a_launch(c10::function_ref<void()> host_code) {
  const auto restore =
      c10::make_scope_exit([was = std::exchange(is_probing, true)] { is_probing = was; });
  try {
    host_code();
    return false;
  } catch (const ReachedLaunch&) {
    return true;
  }
}

}  // namespace devcheck::sim
