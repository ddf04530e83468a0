// Seeing device tensors as CPU tensors over the same bytes, and CPU results as device tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include "sim/access/scope.h"

namespace devcheck::sim {

// Whether it is sparse or nested.
inline bool has_parts(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kKeys(
      {DispatchKey::Sparse, DispatchKey::SparseCsr, DispatchKey::NestedTensor});
  return tensor.key_set().has_any(kKeys);
}

// Whether it is a Python number, which ops get as a tensor.
inline bool is_number(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

inline bool fills_its_storage(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.is_non_overlapping_and_dense() &&
         tensor.nbytes() == tensor.storage().nbytes();
}

// Its storage may have been freed, or have failed to grow with it.
bool fits_its_storage(const at::Tensor& tensor);
// The same elements of another storage, on whichever side that is.
at::Tensor dense_like(const at::Tensor& model, c10::Storage storage);

// The strided tensors that hold a tensor's data: itself, unless it is sparse or nested.
std::vector<at::Tensor> dense_parts(const at::Tensor& tensor);

// Whether it is a dense CUDA tensor with no lazy conjugation, negation or zeros.
bool is_plain_cuda(const at::Tensor& tensor);
// For a dense CUDA tensor. Only an op that touches no data may be given one that was freed.
at::Tensor host_view(const AccessScope& scope, const at::Tensor& tensor, bool touches_data = true);
// The same without a version counter, which would be one more allocation. For is_plain_cuda().
at::Tensor host_view_to_read(const AccessScope& scope, const at::Tensor& plain);
// For a CPU tensor that nobody else holds.
void move_to_device(const at::Tensor& tensor, c10::Storage storage);

// The tensor as a graph keeps it: its present memory and shape, whatever becomes of it. This does
// not keep the memory from being freed.
at::Tensor frozen(const at::Tensor& tensor);

// Replaces the defined tensors in an argument, list members too.
void map_tensors(c10::IValue& argument, c10::function_ref<at::Tensor(const at::Tensor&)> change);

// The views of one call. Tensors that alias on the device alias on the host, and the reverse.
class HostViews {
 public:
  explicit HostViews(const AccessScope& scope, bool touches_data = true)
      : scope_(scope), touches_data_(touches_data) {}

  // Replaces the CUDA tensors and storages in an argument, list members too.
  void to_host(c10::IValue& argument, bool is_written);
  at::Tensor to_host(const at::Tensor& tensor, bool is_written = false);

  // Gives the written arguments the sizes and storages that the CPU kernel gave their views.
  void write_back();
  // After running out of memory. CUDA too has changed a resized tensor's sizes by then.
  void write_back_sizes() const;

  // Replaces the tensors in a result. The view of a written argument turns back into it.
  void to_device(c10::IValue& result, c10::Device device);
  at::Tensor to_device(at::Tensor tensor, c10::Device device);

 private:
  struct Viewed {
    at::Tensor original;
    at::Tensor view;
    const c10::StorageImpl* storage = nullptr;  // the view's, before the kernel ran
  };
  struct Backed {
    c10::Storage device;
    c10::Storage host;
  };

  c10::Storage host_storage(const c10::Storage& storage);
  c10::Storage device_storage(const c10::Storage& storage, c10::Device device);
  at::Tensor dense_to_device(at::Tensor tensor, c10::Device device);

  // Bounded, so that a list of thousands of tensors is not searched for each of them.
  static constexpr size_t kRemembered = 12;

  const AccessScope& scope_;
  const bool touches_data_;
  c10::SmallVector<Viewed, 2> written_;
  c10::SmallVector<Viewed, 4> first_views_;
  c10::SmallVector<Backed, 6> storages_;
};

}  // namespace devcheck::sim
