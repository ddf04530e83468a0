#include "sim/calls/views.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

#include "sim/access/backings.h"
#include "sim/core/reports.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {
namespace {

using c10::DispatchKey;
using Convert = c10::function_ref<at::Tensor(const at::Tensor&)>;

constexpr c10::DispatchKeySet kLazyBits(
    {DispatchKey::Conjugate, DispatchKey::Negative, DispatchKey::ZeroTensor});

template <typename Impl>
Impl* impl(const at::Tensor& tensor) {
  return static_cast<Impl*>(tensor.unsafeGetTensorImpl());
}

void copy_geometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(
      from.sizes(), from.strides(), from.storage_offset());
}

void follow_geometry(const at::Tensor& view, const at::Tensor& original) {
  if (view.sizes() != original.sizes() || view.strides() != original.strides() ||
      view.storage_offset() != original.storage_offset()) {
    copy_geometry(view, original);
  }
}

c10::Storage checked_backing(
    const AccessScope& scope, const at::Tensor& tensor, bool touches_data) {
  TORCH_CHECK(
      !touches_data || tensor.numel() == 0 || fits_its_storage(tensor) || tensor._is_zerotensor(),
      "CUDA error: an illegal memory access was encountered\nThe tensor's storage ",
      tensor.storage().nbytes() == 0 ? "was freed." : "is too small for its sizes.");
  if (is_shapes_only) {
    unback_if_large(tensor.storage(), tensor.scalar_type());
  }
  return backing_of(scope, tensor.storage());
}

void copy_sparse_parts(const at::Tensor& from, const at::Tensor& to, Convert convert) {
  if (from.is_sparse()) {
    const auto* source = impl<at::SparseTensorImpl>(from);
    auto* target = impl<at::SparseTensorImpl>(to);
    target->raw_resize_(source->sparse_dim(), source->dense_dim(), from.sizes());
    target->set_indices_and_values_unsafe(convert(source->indices()), convert(source->values()));
    target->set_coalesced(source->coalesced());
  } else {
    const auto* source = impl<at::SparseCsrTensorImpl>(from);
    impl<at::SparseCsrTensorImpl>(to)->set_member_tensors(
        convert(source->compressed_indices()), convert(source->plain_indices()),
        convert(source->values()), from.sizes());
  }
}

// A sparse or nested tensor like `model` on `device`, made of its converted dense parts.
at::Tensor rebuild(const at::Tensor& model, c10::Device device, Convert convert) {
  if (model.is_nested()) {
    const auto* nested = impl<at::native::NestedTensorImpl>(model);
    return at::detail::make_tensor<at::native::NestedTensorImpl>(
        convert(nested->get_unsafe_storage_as_tensor()), nested->get_nested_sizes(),
        nested->get_nested_strides(), nested->get_storage_offsets());
  }
  const c10::DeviceGuard guard(device);  // the constructors allocate on the current device
  const c10::DispatchKeySet keys(
      c10::computeDispatchKey(model.scalar_type(), model.layout(), device));
  at::Tensor tensor = model.is_sparse()
                          ? at::detail::make_tensor<at::SparseTensorImpl>(keys, model.dtype())
                          : at::detail::make_tensor<at::SparseCsrTensorImpl>(
                                keys, device, model.layout(), model.dtype());
  copy_sparse_parts(model, tensor, convert);
  return tensor;
}

bool is_tensor_list(const c10::IValue& value) {
  return value.isList() && std::ranges::any_of(value.toListRef(), &c10::IValue::isTensor);
}

// A new list, because the caller may hold the old one.
template <typename Function>
c10::IValue map_list(const c10::IValue& list, Function&& change) {
  c10::impl::GenericList mapped(list.toList().elementType());
  mapped.reserve(list.toListRef().size());
  for (c10::IValue member : list.toListRef()) {
    change(member);
    mapped.push_back(std::move(member));
  }
  return mapped;
}

}  // namespace

at::Tensor dense_like(const at::Tensor& model, c10::Storage storage) {
  const bool on_host = storage.device_type() == c10::kCPU;
  const c10::DispatchKeySet backend(on_host ? DispatchKey::CPU : DispatchKey::CUDA);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), backend | (model.key_set() & kLazyBits), model.dtype());
  copy_geometry(model, tensor);
  return tensor;
}

bool fits_its_storage(const at::Tensor& tensor) {
  int64_t last = tensor.storage_offset();
  if (tensor.is_contiguous()) {
    last += tensor.numel() - 1;
  } else {
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      last += (tensor.sizes()[dim] - 1) * tensor.strides()[dim];
    }
  }
  return static_cast<size_t>(last + 1) * tensor.itemsize() <= tensor.storage().nbytes();
}

std::vector<at::Tensor> dense_parts(const at::Tensor& tensor) {
  if (tensor.is_nested()) {
    return {impl<at::native::NestedTensorImpl>(tensor)->get_unsafe_storage_as_tensor()};
  }
  if (tensor.is_sparse()) {
    const auto* sparse = impl<at::SparseTensorImpl>(tensor);
    return {sparse->indices(), sparse->values()};
  }
  if (has_parts(tensor)) {
    const auto* sparse = impl<at::SparseCsrTensorImpl>(tensor);
    return {sparse->compressed_indices(), sparse->plain_indices(), sparse->values()};
  }
  return tensor.has_storage() ? std::vector{tensor} : std::vector<at::Tensor>{};
}

bool is_plain_cuda(const at::Tensor& tensor) {
  return tensor.key_set().has_all(c10::DispatchKeySet(DispatchKey::CUDA)) &&
         !tensor.key_set().has_any(kLazyBits | c10::python_ks);
}

[[gnu::flatten]] at::Tensor host_view(
    const AccessScope& scope, const at::Tensor& tensor, bool touches_data) {
  return dense_like(tensor, checked_backing(scope, tensor, touches_data));
}

[[gnu::flatten]] at::Tensor host_view_to_read(const AccessScope& scope, const at::Tensor& plain) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, checked_backing(scope, plain, /*touches_data=*/true),
      c10::DispatchKeySet(DispatchKey::CPU), plain.dtype());
  copy_geometry(plain, view);
  return view;
}

void move_to_device(const at::Tensor& tensor, c10::Storage storage) {
  tensor.unsafeGetTensorImpl()->_change_backend_component_keys(storage.device());
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
}

at::Tensor frozen(const at::Tensor& tensor) {
  return has_parts(tensor) ? rebuild(tensor, tensor.device(), frozen)
                           : dense_like(tensor, alias_of(tensor.storage()));
}

void map_tensors(c10::IValue& argument, Convert change) {
  if (argument.isTensor() && argument.toTensor().defined()) {
    argument = change(argument.toTensor());
  } else if (is_tensor_list(argument)) {
    argument = map_list(argument, [&](c10::IValue& member) { map_tensors(member, change); });
  }
}

c10::Storage HostViews::host_storage(const c10::Storage& storage) {
  return storages_.emplace_back(Backed{storage, backing_of(scope_, storage)}).host;
}

c10::Storage HostViews::device_storage(const c10::Storage& storage, c10::Device device) {
  const bool is_shared = storage.use_count() > 1;
  if (is_shared) {
    for (const Backed& backed : storages_) {
      if (backed.host.is_alias_of(storage)) {
        return backed.device;
      }
    }
  }
  c10::Storage adopted = adopt(storage, device.index());
  if (is_shared) {
    storages_.push_back({adopted, storage});
  }
  return adopted;
}

at::Tensor HostViews::to_host(const at::Tensor& tensor, bool is_written) {
  if (!tensor.defined()) {
    return tensor;
  }
  at::Tensor view = tensor;
  // A tensor passed twice gets one view: kernels tell an in-place call by its identity.
  const auto known = std::ranges::find_if(
      first_views_, [&](const Viewed& viewed) { return viewed.original.is_same(tensor); });
  if (known != first_views_.end()) {
    view = known->view;
  } else if (tensor.is_cuda() && has_parts(tensor)) {
    view = rebuild(tensor, c10::kCPU, [this](const at::Tensor& part) { return to_host(part); });
  } else if (tensor.is_cuda()) {
    // A view made in inference mode would have no version to count the kernel's writes.
    std::optional<c10::InferenceMode> normal_mode;
    if (is_written && !tensor.is_inference() && c10::InferenceMode::is_enabled()) {
      normal_mode.emplace(false);
    }
    view = host_view(scope_, tensor, touches_data_);
    storages_.push_back({tensor.storage(), view.storage()});
  }
  if (first_views_.size() < kRemembered) {
    first_views_.push_back({tensor, view});
  }
  if (is_written) {
    written_.push_back(
        {tensor, view, view.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl()});
  }
  return view;
}

void HostViews::to_host(c10::IValue& argument, bool is_written) {
  if (argument.isTensor()) {
    argument = to_host(argument.toTensor(), is_written);
  } else if (is_tensor_list(argument)) {
    argument = map_list(argument, [&](c10::IValue& member) { to_host(member, is_written); });
  } else if (argument.isStorage() && argument.toStorage().device_type() == c10::kCUDA) {
    argument = host_storage(argument.toStorage());
  }
}

void HostViews::write_back_sizes() const {
  for (const Viewed& written : written_) {
    if (!has_parts(written.original)) {
      follow_geometry(written.view, written.original);
    }
  }
}

void HostViews::write_back() {
  for (const Viewed& written : written_) {
    const at::Tensor &original = written.original, &view = written.view;
    if (original.is_same(view) || original.is_nested()) {
      continue;
    }
    const c10::Device device = original.device();
    if (has_parts(original)) {
      copy_sparse_parts(view, original, [&](const at::Tensor& part) {
        at::Tensor converted = dense_to_device(part, device);
        follow_backing(converted.storage());
        return converted;
      });
    } else {
      if (view.storage().unsafeGetStorageImpl() != written.storage) {
        original.unsafeGetTensorImpl()->set_storage_keep_dtype(
            device_storage(view.storage(), device));
      }
      follow_geometry(view, original);
      follow_backing(original.storage());
      original._set_conj(view.is_conj());
      original._set_neg(view.is_neg());
    }
    // The foreach ops leave this to the ops that they call, which saw only the view.
    if (!view.is_inference() && !original.is_inference() && view._version() > 0) {
      original.unsafeGetTensorImpl()->bump_version();
    }
  }
}

at::Tensor HostViews::dense_to_device(at::Tensor tensor, c10::Device device) {
  c10::Storage storage = device_storage(tensor.storage(), device);
  if (tensor.use_count() > 1) {
    return dense_like(tensor, std::move(storage));
  }
  move_to_device(tensor, std::move(storage));
  return tensor;
}

at::Tensor HostViews::to_device(at::Tensor tensor, c10::Device device) {
  for (const Viewed& written : written_) {
    if (written.view.is_same(tensor)) {
      return written.original;
    }
  }
  if (!tensor.defined() || !tensor.is_cpu() || device.is_cpu()) {
    return tensor;
  }
  if (tensor.is_quantized() || tensor.is_mkldnn()) {
    report_not_simulated("", "a quantized CUDA tensor");
  }
  if (has_parts(tensor)) {
    return rebuild(
        tensor, device, [&](const at::Tensor& part) { return dense_to_device(part, device); });
  }
  return dense_to_device(std::move(tensor), device);
}

void HostViews::to_device(c10::IValue& result, c10::Device device) {
  if (result.isTensor()) {
    result = to_device(std::move(result).toTensor(), device);
  } else if (is_tensor_list(result)) {
    result = map_list(result, [&](c10::IValue& member) { to_device(member, device); });
  }
}

}  // namespace devcheck::sim
