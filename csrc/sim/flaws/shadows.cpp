#include "sim/flaws/shadows.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "sim/access/backings.h"
#include "sim/calls/host_ops.h"
#include "sim/calls/views.h"
#include "sim/flaws/host_shadows.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {
namespace {

constexpr size_t kMostShadowBytes = size_t{1} << 30;

c10::Storage bytes_behind(const at::Tensor& tensor) {
  return tensor.is_cuda() ? block_of(tensor.storage())->backing : tensor.storage();
}

Marks::State marks_of(const c10::Storage& storage) {
  const Block* block = block_of(storage);
  return block != nullptr ? block->marks.get() : Marks::State{.shadow = host_shadow(storage)};
}

at::Tensor view_as_type(
    c10::Storage bytes, c10::ScalarType dtype, c10::IntArrayRef sizes, c10::IntArrayRef strides,
    int64_t offset) {
  const bool is_on_host = bytes.device_type() == c10::kCPU;
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(bytes),
      c10::DispatchKeySet(is_on_host ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA),
      c10::scalarTypeToTypeMeta(dtype));
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return view;
}

// So that NaN equals itself.
at::Tensor as_bits(const at::Tensor& host) {
  constexpr std::array kIntegers{at::kByte, at::kShort, at::kInt, at::kLong};
  const auto width = static_cast<size_t>(std::countr_zero(host.itemsize()));
  return width < kIntegers.size() ? host.view(kIntegers[width]) : host;
}

c10::Storage new_shadow_bytes(size_t bytes) {
  return Shadow::live_bytes + bytes > kMostShadowBytes
             ? c10::Storage()
             : c10::Storage(
                   c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes),
                   c10::GetCPUAllocator(), /*resizable=*/true);
}

// Other garbage than the block happens to hold, which is left as it is.
c10::Storage other_garbage(const Block& block, c10::ScalarType dtype) {
  const bool is_real = c10::isFloatingType(c10::toRealValueType(dtype));
  dtype = is_real && c10::elementSize(dtype) > 1 ? c10::toRealValueType(dtype)
          : dtype == at::kLong || dtype == at::kInt || dtype == at::kShort ? dtype
                                                                           : at::kByte;
  c10::Storage bytes = new_shadow_bytes(block.bytes);
  const auto count = static_cast<int64_t>(block.bytes / c10::elementSize(dtype));
  if (!bytes || count == 0) {
    return {};
  }
  const at::Tensor held = view_as_type(block.backing, dtype, count, 1, 0);
  const at::Tensor other = view_as_type(bytes, dtype, count, 1, 0);
  if (held.is_floating_point()) {
    // NaN shows even through a factor of 0, unless what is there would end as NaN too.
    const auto [low, high] = held.aminmax();
    const double tame = dtype == at::kHalf ? 100 : 1e9;
    if (low.item<double>() > -tame && high.item<double>() < tame) {
      other.fill_(NAN);
    } else {
      // No constant will do, since the block may hold it: a freed shadow's, for one.
      other.copy_(held).frac_().abs_().nan_to_num_(0).add_(0.537);
    }
  } else {
    other.copy_(held.eq(0));  // a valid index, and a valid bool
  }
  return bytes;
}

bool differs_anywhere(const c10::Storage& held, Shadow& shadow) {
  constexpr size_t kPiece = 4096;
  const size_t size = held.nbytes(), start = shadow.known_difference;
  const auto* mine = static_cast<const char*>(held.data());
  const auto* other = static_cast<const char*>(shadow.bytes.data());
  for (const auto& [first, end] : {std::pair(start, size), std::pair(size_t{0}, start)}) {
    for (size_t at = first; at < end; at += kPiece) {
      if (std::memcmp(mine + at, other + at, std::min(kPiece, size - at)) != 0) {
        shadow.known_difference = at;
        return true;
      }
    }
  }
  return false;
}

}  // namespace

bool can_have_marks(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  if (keys.has_any(c10::functorch_transforms_ks) || !tensor.has_storage() ||
      !(is_plain_cuda(tensor) ? block_of(tensor.storage()) != nullptr : is_plain_cpu(tensor))) {
    return false;
  }
  const c10::Storage bytes = bytes_behind(tensor);
  const bool is_large = is_shapes_only && bytes.nbytes() > largest_real(tensor.scalar_type());
  return !is_large && !find_made_up(bytes) && fits_its_storage(tensor);
}

bool has_marks(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  if (const Block* block = storage ? block_of(storage) : nullptr) {
    return block->marks.any();
  }
  return storage && has_host_shadow(storage);
}

at::Tensor marked_whole(const c10::Storage& storage) {
  const Marks::State state = marks_of(storage);
  if (!state.is_unwritten() && state.shadow == nullptr) {
    return {};
  }
  const c10::ScalarType dtype = state.shadow ? state.shadow->dtype : state.unwritten_as;
  const auto count = static_cast<int64_t>(storage.nbytes() / c10::elementSize(dtype));
  return view_as_type(storage, dtype, count, 1, 0);
}

void mark_unwritten(const at::Tensor& tensor) {
  Block* block = is_plain_cuda(tensor) ? block_of(tensor.storage()) : nullptr;
  if (block != nullptr && block->bytes > 0) {
    block->marks.set({.unwritten_as = tensor.scalar_type()});
  }
}

at::Tensor view_in(const c10::Storage& bytes, const at::Tensor& tensor) {
  return view_as_type(
      bytes, tensor.scalar_type(), tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

at::Tensor values_of(const at::Tensor& tensor) {
  return view_in(bytes_behind(tensor), tensor);
}

std::shared_ptr<Shadow> find_shadow(const at::Tensor& tensor) {
  Block* const block = block_of(tensor.storage());
  Marks::State state = marks_of(tensor.storage());
  if (state.is_unwritten()) {
    const auto flaw = Flaw::make(Flaw::Kind::kUnwritten, nullptr, tensor);
    const c10::Storage bytes = flaw ? other_garbage(*block, state.unwritten_as) : c10::Storage();
    state = {.shadow = bytes ? std::make_shared<Shadow>(bytes, flaw, state.unwritten_as) : nullptr};
    block->marks.set(state);
  }
  if (state.shadow != nullptr && (!state.shadow->flaw->is_followed() ||
                                  state.shadow->bytes.nbytes() != tensor.storage().nbytes())) {
    set_shadow(tensor, state.shadow = nullptr);
  }
  return state.shadow;
}

c10::Storage copy_bytes(const at::Tensor& tensor) {
  const c10::Storage held = bytes_behind(tensor), bytes = new_shadow_bytes(held.nbytes());
  if (bytes && held.nbytes() > 0) {
    std::memcpy(bytes.mutable_data(), held.data(), held.nbytes());
  }
  return bytes;
}

void set_shadow(const at::Tensor& tensor, std::shared_ptr<Shadow> shadow) {
  const c10::Storage held = bytes_behind(tensor);
  if (shadow && (shadow->bytes.nbytes() != held.nbytes() || !differs_anywhere(held, *shadow))) {
    shadow = nullptr;
  }
  if (Block* block = block_of(tensor.storage())) {
    block->marks.set({.shadow = std::move(shadow), .underflow = block->marks.get().underflow});
  } else {
    set_host_shadow(held, std::move(shadow));
  }
}

void note_written(const Footprint& footprint) {
  Block* const block = block_of(footprint.storage);
  if (block == nullptr || !block->marks.any()) {
    return;
  }
  block->marks.claim();
  const at::Tensor whole = marked_whole(footprint.storage);
  const bool covers = footprint.region(0).covers({0, static_cast<int64_t>(block->bytes)});
  const auto shadow =
      covers || !whole.defined() || !can_have_marks(whole) ? nullptr : find_shadow(whole);
  block->marks.forget();
  if (shadow != nullptr) {
    const auto written = [&](const c10::Storage& bytes) {
      return view_as_type(
          bytes, footprint.dtype, footprint.sizes, footprint.strides, footprint.offset);
    };
    written(shadow->bytes).copy_(written(block->backing));
    set_shadow(whole, shadow);
  }
}

bool differs(const at::Tensor& tensor, const c10::Storage& shadow) {
  if (tensor.numel() == 0) {
    return false;
  }
  const at::Tensor held = values_of(tensor), other = view_in(shadow, tensor);
  return tensor.is_non_overlapping_and_dense()
             ? std::memcmp(held.const_data_ptr(), other.const_data_ptr(), tensor.nbytes()) != 0
             : !as_bits(held).equal(as_bits(other));
}

at::Tensor flawed_elements(const at::Tensor& tensor, const Shadow& shadow) {
  const at::Tensor held = values_of(tensor), other = view_in(shadow.bytes, tensor);
  const at::Tensor flawed = as_bits(held).ne(as_bits(other));
  if (!shadow.is_only_non_finite) {
    return flawed;
  }
  if (!held.is_floating_point() || held.itemsize() == 1) {
    return flawed.zero_();
  }
  return flawed.logical_and_(held.isfinite().logical_not_()).logical_and_(other.isfinite());
}

void check_at_sink(const at::Tensor& tensor, Sink sink) {
  const auto shadow = can_have_marks(tensor) && has_marks(tensor) ? find_shadow(tensor) : nullptr;
  if (shadow == nullptr || !differs(tensor, shadow->bytes)) {
    return;
  }
  Flaw& flaw = *shadow->flaw;
  const at::Tensor flawed = flawed_elements(tensor, *shadow);
  if (flaw.may_be_mask && shadow->is_only_non_finite) {
    flawed.logical_and_(values_of(tensor).isnan());
  }
  // A buffer that is handled as a whole may have padding, or room that is not used yet.
  const bool is_whole_buffer = sink == Sink::kParameter
                                   ? tensor.storage().data() == flaw.tensor.address
                                   : sink != Sink::kHost;
  const bool needs_all = flaw.kind == Flaw::Kind::kUnwritten && is_whole_buffer;
  if ((needs_all ? flawed.all() : flawed.any()).item<bool>()) {
    reach(flaw, sink, tensor);
  }
}

}  // namespace devcheck::sim
