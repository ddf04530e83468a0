#include "sim/shapes/placeholders.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/strides.h>

#include "sim/calls/views.h"
#include "sim/platform/memory.h"
#include "sim/storage/accounts.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

// NumPy may yet read a large download, and should find zeros and not what malloc left. Memory that
// is not the allocator's may be a mapped file, and stays as it is.
void wipe(const at::Tensor& host) {
  if (host.storage().resizable() && host.is_non_overlapping_and_dense()) {
    platform::wipe(host.mutable_data_ptr(), host.nbytes());
  }
}

void fill_with(const Placeholder& placeholder, const at::Tensor& host) {
  const Computing computing;
  const at::AutoDispatchBelowADInplaceOrView keeps_its_version;
  if (holds_no_numbers(host.scalar_type())) {
    return;
  }
  if (placeholder.period > 1 && host.is_contiguous()) {
    host.zero_().view(-1).slice(0, 0, std::nullopt, placeholder.period).fill_(placeholder.value);
  } else {
    host.fill_(placeholder.value);
  }
}

}  // namespace

bool Placeholder::is_in_range() const {
  const size_t bytes = c10::elementSize(dtype);
  const double largest = bytes == 1 ? INT8_MAX : bytes == 2 ? INT16_MAX : INT32_MAX / 2;
  return std::abs(value) <= largest;
}

std::optional<MadeUp> find_made_up(const at::Tensor& host) {
  return host.defined() ? find_made_up(host.unsafeGetTensorImpl()->unsafe_storage()) : std::nullopt;
}

bool is_unbacked(const at::Tensor& host) {
  return host.defined() && is_unbacked(host.unsafeGetTensorImpl()->unsafe_storage());
}

at::Tensor full_of(const Placeholder& placeholder, c10::IntArrayRef sizes) {
  const at::Tensor tensor = at::empty(sizes, placeholder.dtype);
  fill_with(placeholder, tensor);
  return tensor;
}

at::Tensor make_up(
    const Placeholder& placeholder, c10::IntArrayRef sizes, c10::OptionalIntArrayRef strides,
    size_t most_bytes) {
  const c10::ScalarType dtype = placeholder.dtype;
  const c10::DimVector steps = strides ? c10::DimVector(*strides) : c10::contiguous_strides(sizes);
  const size_t bytes = at::detail::computeStorageNbytes(sizes, steps, c10::elementSize(dtype));
  if (lineage.bridging >= 0) {
    check_could_fit(bytes, lineage.bridging);
  }
  at::Tensor tensor = at::detail::empty_strided_generic(
      sizes, steps, bytes > most_bytes ? lazy_allocator() : c10::GetCPUAllocator(),
      c10::DispatchKeySet(c10::DispatchKey::CPU), dtype);
  if (lineage.bridging < 0) {
    record_foreign(tensor.storage(), new_origin(c10::Device(c10::kCPU)));
  }
  if (bytes > most_bytes) {  // even if its strides leave gaps
    set_made_up(tensor.storage(), MadeUp{.is_unbacked = true});
  }
  overwrite_with(placeholder, tensor);
  return tensor;
}

void overwrite_with(const Placeholder& placeholder, const at::Tensor& host) {
  const c10::Storage& storage = host.storage();
  const bool is_lazy = storage.allocator() == lazy_allocator() && fills_its_storage(host);
  const bool is_left_unbacked = is_lazy || is_unbacked(storage);
  set_made_up(storage, MadeUp{is_left_unbacked, placeholder});
  if (!is_left_unbacked && host.numel() > 0) {
    host.nbytes() > largest_computed ? wipe(host) : fill_with(placeholder, host);
  }
}

int64_t count_true(const at::Tensor& mask) {
  if (!is_unbacked(mask)) {
    return mask.count_nonzero().item<int64_t>();
  }
  const Placeholder placeholder = find_made_up(mask)->as(mask.scalar_type());
  return placeholder.value != 0 ? mask.numel() / placeholder.period : 0;
}

}  // namespace devcheck::sim
