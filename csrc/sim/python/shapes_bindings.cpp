#include "sim/calls/views.h"
#include "sim/python/bindings.h"
#include "sim/shapes/placeholders.h"
#include "sim/shapes/skipping.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/host_account.h"

namespace devcheck::sim {
namespace {

// A device storage's backing, and any other storage as it is.
c10::Storage on_host(const c10::Storage& storage) {
  const Block* block = storage ? block_of(storage) : nullptr;
  return block != nullptr ? block->backing : storage;
}

// Its size alone may say so, before any op has met it.
std::vector<c10::Storage> host_storages(const at::Tensor& tensor) {
  std::vector<c10::Storage> storages;
  for (const at::Tensor& part : dense_parts(tensor)) {
    storages.push_back(on_host(part.unsafeGetTensorImpl()->unsafe_storage()));
    if (is_shapes_only && part.is_cuda() && block_of(part.storage()) != nullptr) {
      unback_if_large(part.storage(), part.scalar_type());
    }
  }
  return storages;
}

}  // namespace

void bind_shapes(py::module_& m) {
  m.def("set_shapes_only", [] {
    is_shapes_only = true;
    leave_likenesses_unbacked();
  });
  m.def(
      "set_largest_computed", [](size_t bytes) { return std::exchange(largest_computed, bytes); });
  m.def("largest_real", [](c10::ScalarType dtype) { return largest_real(dtype); });
  m.def("is_made_up", [](const at::Tensor& tensor) {
    return std::ranges::any_of(
        host_storages(tensor), [](const auto& it) { return find_made_up(it).has_value(); });
  });
  m.def("is_unbacked", [](const at::Tensor& tensor) {
    return std::ranges::any_of(
        host_storages(tensor), [](const auto& it) { return is_unbacked(it); });
  });
  m.def("is_made_up_storage", [](const c10::Storage& storage) {
    return find_made_up(on_host(storage)).has_value();
  });
  m.def("set_made_up", [](const at::Tensor& tensor, bool is_so) {
    for (const c10::Storage& storage : host_storages(tensor)) {
      set_made_up(
          storage, is_so ? std::optional(find_made_up(storage).value_or(MadeUp{})) : std::nullopt);
    }
  });
  m.def("make_up", torch::wrap_pybind_function([](const at::Tensor& like) {
          const bool is_dense = like.is_non_overlapping_and_dense();
          return make_up(
              Placeholder::usual(like.scalar_type()), like.sizes(),
              is_dense ? c10::OptionalIntArrayRef(like.strides()) : std::nullopt);
        }));
  m.def("leave_uncomputed", [](const at::Tensor& tensor) {
    for (const c10::Storage& storage : host_storages(tensor)) {
      set_made_up(storage, MadeUp{.is_unbacked = true});
    }
  });
  m.def("forget_host_memory", [](const c10::Storage& host) { forget_pageable(host.data()); });
  m.def("unback", [](const c10::Storage& host) {
    forget_pageable(host.data());
    host.set_data_ptr_noswap(lazy_allocator()->allocate(host.nbytes()));
    set_made_up(host, MadeUp{.is_unbacked = true});
  });
}

}  // namespace devcheck::sim
