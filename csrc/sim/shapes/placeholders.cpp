#include "sim/shapes/placeholders.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/strides.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "sim/memory/accounts.h"
#include "sim/origins/origins.h"

namespace devcheck::sim {
namespace {

// NumPy may yet read a large download, and should find zeros and not what malloc left. Memory that
// is not the allocator's may be a mapped file, and stays as it is.
void wipe(const at::Tensor& host) {
  if (!host.storage().resizable() || !host.is_non_overlapping_and_dense()) {
    return;
  }
  const auto page = static_cast<size_t>(getpagesize());
  auto* const data = static_cast<char*>(host.mutable_data_ptr());
  const size_t head = std::min(-reinterpret_cast<uintptr_t>(data) % page, host.nbytes());
  const size_t pages = (host.nbytes() - head) / page * page;
  std::memset(data, 0, head);
  madvise(data + head, pages, MADV_DONTNEED);
  std::memset(data + head + pages, 0, host.nbytes() - head - pages);
}

}  // namespace

bool fills_its_storage(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.is_non_overlapping_and_dense() &&
         tensor.nbytes() == tensor.storage().nbytes();
}

std::optional<MadeUp> find_made_up(const at::Tensor& host) {
  return host.defined() ? find_made_up(host.unsafeGetTensorImpl()->unsafe_storage()) : std::nullopt;
}

bool is_hollow(const at::Tensor& host) {
  return host.defined() && is_hollow(host.unsafeGetTensorImpl()->unsafe_storage());
}

int64_t placeholder_value(c10::ScalarType dtype, MadeUp mark) {
  return dtype == at::kBool ? mark.truth : !c10::isIntegralType(dtype, false);
}

at::Tensor make_up(
    c10::ScalarType dtype, c10::IntArrayRef sizes, c10::OptionalIntArrayRef strides,
    std::optional<int64_t> value) {
  const c10::DimVector steps = strides ? c10::DimVector(*strides) : c10::contiguous_strides(sizes);
  const size_t bytes = at::detail::computeStorageNbytes(sizes, steps, c10::elementSize(dtype));
  if (lineage.bridging >= 0) {
    check_could_fit(bytes, lineage.bridging);
  }
  at::Tensor tensor = at::detail::empty_strided_generic(
      sizes, steps, bytes > largest_computed ? lazy_allocator() : c10::GetCPUAllocator(),
      c10::DispatchKeySet(c10::DispatchKey::CPU), dtype);
  if (lineage.bridging < 0) {
    record_foreign(tensor.storage(), new_origin(c10::Device(c10::kCPU)));
  }
  if (bytes > largest_computed) {  // even if its strides leave gaps
    set_made_up(tensor.storage(), MadeUp{.is_hollow = true});
  }
  overwrite_with_placeholder(tensor, value);
  return tensor;
}

void overwrite_with_placeholder(const at::Tensor& host, std::optional<int64_t> value) {
  const c10::ScalarType dtype = host.scalar_type();
  const int64_t number = value.value_or(placeholder_value(dtype, {}));
  const c10::Storage& storage = host.storage();
  const bool is_lazy = storage.allocator() == lazy_allocator() && fills_its_storage(host);
  const bool is_left_hollow = is_lazy || is_hollow(storage);
  set_made_up(storage, MadeUp{is_left_hollow, number != 0});
  if (is_left_hollow || host.numel() == 0) {
    return;
  }
  if (host.nbytes() > largest_computed) {
    return wipe(host);
  }
  const Computing computing;
  const at::AutoDispatchBelowADInplaceOrView keeps_its_version;
  if (!c10::isBitsType(dtype) && dtype != at::kFloat4_e2m1fn_x2) {  // which hold no one number
    host.fill_(number);
  }
}

}  // namespace devcheck::sim
