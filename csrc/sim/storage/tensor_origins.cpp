#include "sim/storage/tensor_origins.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <unordered_set>

#include "sim/core/fork_safe.h"
#include "sim/core/storage_table.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/host_account.h"

namespace devcheck::sim {
namespace {

// Follows the data rather than leading it, so that our deleter also suits memory that the default
// allocator gave out earlier: oneDNN frees through whichever allocator is current.
struct Trailer {
  const Trailer* itself;  // tells a trailer from data, should the storage's size have changed
  Origin origin;
};

size_t trailer_offset(size_t bytes) {
  return (bytes + alignof(Trailer) - 1) / alignof(Trailer) * alignof(Trailer);
}

Trailer* trailer_of(void* data, size_t bytes) {
  return reinterpret_cast<Trailer*>(static_cast<char*>(data) + trailer_offset(bytes));
}

// What the profiler was told of. It must not hear of backings, and warns at a free that is news.
struct ProfiledOnHost {
  std::unordered_set<void*> all;
};
std::atomic<bool> has_profiled{false};

[[gnu::noinline]] void profile_allocation(void* data, size_t bytes) {
  has_profiled = true;
  Locked<ProfiledOnHost>()->all.insert(data);
  c10::profiledCPUMemoryReporter().New(data, bytes);
}

[[gnu::noinline]] void profile_free(void* data) {
  if (Locked<ProfiledOnHost>()->all.erase(data) > 0) {
    c10::profiledCPUMemoryReporter().Delete(data);
  }
}

void free_host(void* data) {
  if (data != nullptr) {
    if (memory_settings.is_profiling) {
      release_pageable(data);
    }
    if (has_profiled.load(std::memory_order_relaxed)) {
      profile_free(data);
    }
    c10::free_cpu(data);
  }
}

// An empty allocation has no memory for a trailer. Its deleter is never called, since its context
// is null, so that field carries the site instead: as an address within this array.
char empty_marks[1 << 20];

struct HostAllocator final : c10::Allocator {
  [[gnu::flatten]] c10::DataPtr allocate(size_t bytes) override {
    const c10::DeviceIndex bridging = lineage.bridging;
    if (bridging >= 0) {
      check_could_fit(bytes, bridging);
    }
    const Origin origin = bridging >= 0 ? Origin{} : new_origin(c10::Device(c10::kCPU));
    if (bytes == 0) {
      const Site site = origin.chose_device();
      char* mark = &empty_marks[site < sizeof(empty_marks) ? site : 0];
      return {nullptr, nullptr, reinterpret_cast<c10::DeleterFnPtr>(mark), c10::kCPU};
    }
    void* data = c10::alloc_cpu(std::max(bytes, trailer_offset(bytes) + sizeof(Trailer)));
    if (bridging < 0 && !Uncounted::is_on() && c10::memoryProfilingEnabled()) {
      profile_allocation(data, bytes);
    }
    if (memory_settings.is_profiling) {
      count_pageable(data, bytes);
    }
    if (counts_built_tensors && origin.root == 0) {
      count_built_tensor(origin.born);
    }
    Trailer* trailer = trailer_of(data, bytes);
    *trailer = {trailer, origin};
    return {data, data, free_host, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return free_host; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

using ForeignOrigins = StorageTable<Origin>;

const c10::DataPtr& pointer_of(const c10::Storage& storage) {
  // The checked accessor raises for fake and functional tensors.
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
}

Origin* allocated_origin(const c10::Storage& storage) {
  const c10::DataPtr& pointer = pointer_of(storage);
  if (pointer.get_deleter() != free_host) {
    return device_origin(pointer);
  }
  Trailer* trailer = trailer_of(pointer.get(), storage.nbytes());
  return trailer->itself == trailer ? &trailer->origin : nullptr;
}

bool is_compressed(const at::TensorBase& tensor) {
  return tensor.key_set().has_any(c10::sparse_csr_ks);
}

const c10::Storage& data_of(const at::TensorBase& tensor) {
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  // The keys are not enough: functorch's wrappers and subclasses copy those of what they wrap.
  if (tensor.is_sparse() || is_compressed(tensor)) {
    if (const auto* coordinates = dynamic_cast<const at::SparseTensorImpl*>(impl)) {
      return coordinates->values().storage();
    }
    if (const auto* compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(impl)) {
      return compressed->values().storage();
    }
  }
  return impl->unsafe_storage();
}

void mark(const at::TensorBase& tensor, Site Origin::* field) {
  const c10::Storage& storage = data_of(tensor);
  if (!storage) {
    return;
  }
  const Site site = current_site();
  if (Origin* origin = allocated_origin(storage)) {
    origin->*field = site;
    return;
  }
  const Locked<ForeignOrigins> foreign;
  if (Origin* origin = foreign->find(storage)) {
    origin->*field = site;
  }
}

}  // namespace

void install_host_origins() {
  c10::SetCPUAllocator(&immortal<HostAllocator>(), /*priority=*/0);
}

Origin origin_of(const c10::Storage& storage) {
  if (!storage) {
    return {};
  }
  if (const Origin* origin = allocated_origin(storage)) {
    return *origin;
  }
  const uintptr_t site = reinterpret_cast<uintptr_t>(pointer_of(storage).get_deleter()) -
                         reinterpret_cast<uintptr_t>(empty_marks);
  if (site < sizeof(empty_marks)) {
    return {static_cast<Site>(site)};
  }
  const Locked<ForeignOrigins> foreign;
  const Origin* found = foreign->find(storage);
  return found != nullptr ? *found : Origin{};
}

Origin origin_of(const at::TensorBase& tensor) {
  Origin origin = origin_of(data_of(tensor));
  if (origin.assembled != 0 && (tensor.is_sparse() || is_compressed(tensor))) {
    origin.root = origin.chose_device();
    origin.born = origin.assembled;
  }
  return origin;
}

uintptr_t storage_identity(const at::TensorBase& tensor) {
  return reinterpret_cast<uintptr_t>(data_of(tensor).unsafeGetStorageImpl());
}

uintptr_t storage_address(const at::TensorBase& tensor) {
  const c10::Storage& storage = data_of(tensor);
  return storage ? reinterpret_cast<uintptr_t>(pointer_of(storage).get()) : 0;
}

void record_foreign(const c10::Storage& storage, Origin origin) {
  if (!storage || storage.device_type() != c10::kCPU || allocated_origin(storage) != nullptr) {
    return;
  }
  if (counts_built_tensors) {
    count_built_tensor(origin.born);
  }
  Locked<ForeignOrigins>()->add(storage, origin);
}

void record_copy(const at::TensorBase& source) {
  mark(source, &Origin::copied);
}

void record_assembly(const at::TensorBase& sparse) {
  mark(sparse, &Origin::assembled);
}

}  // namespace devcheck::sim
