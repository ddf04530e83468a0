#include "sim/flaws/host_garbage.h"

#include <ATen/Context.h>
#include <ATen/ops/empty_native.h>
#include <ATen/ops/empty_strided_native.h>

#include <cstring>

#include "sim/calls/views.h"
#include "sim/core/registration.h"
#include "sim/flaws/host_shadows.h"
#include "sim/flaws/shadows.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

// Subnormal in each dtype, so a program that gets by on fresh pages of zeros still does.
constexpr std::array<uint16_t, 4> kSignature{0x13, 0x25, 0x0b, 0x31};

struct SignedEnds {
  size_t length = 0;
  c10::SmallVector<size_t, 2> offsets{};
};

SignedEnds signed_ends(const at::Tensor& tensor) {
  const size_t bytes = tensor.storage().nbytes(), length = std::min(bytes, sizeof(kSignature));
  // A few small halves could match by chance.
  const bool is_telling = length == sizeof(kSignature) || (length == 4 && tensor.itemsize() == 4);
  if (!tensor.is_floating_point() || tensor.itemsize() == 1 || !is_telling) {
    return {};
  }
  return bytes < 2 * length ? SignedEnds{length, {0}} : SignedEnds{length, {0, bytes - length}};
}

at::Tensor with_signature(at::Tensor tensor) {
  const bool is_filled = at::globalContext().deterministicAlgorithms();
  if (is_checking_values && lineage.bridging < 0 && !is_filled) {
    const SignedEnds ends = signed_ends(tensor);
    for (const size_t offset : ends.offsets) {
      std::memcpy(
          static_cast<char*>(tensor.storage().mutable_data()) + offset, &kSignature, ends.length);
    }
  }
  return tensor;
}

struct SignedEmpty final : c10::OperatorKernel {
  at::Tensor operator()(
      c10::SymIntArrayRef sizes, std::optional<at::ScalarType> dtype,
      std::optional<at::Layout> layout, std::optional<at::Device> device, std::optional<bool> pins,
      std::optional<at::MemoryFormat> format) {
    return with_signature(
        at::native::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), dtype, layout, device, pins, format));
  }
};

struct SignedEmptyStrided final : c10::OperatorKernel {
  at::Tensor operator()(
      c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides, std::optional<at::ScalarType> dtype,
      std::optional<at::Layout> layout, std::optional<at::Device> device,
      std::optional<bool> pins) {
    return with_signature(
        at::native::empty_strided_cpu(
            C10_AS_INTARRAYREF_SLOW(sizes), C10_AS_INTARRAYREF_SLOW(strides), dtype, layout, device,
            pins));
  }
};

}  // namespace

void sign_host_garbage() {
  register_unboxed<SignedEmpty>(*find_op("aten::empty.memory_format"), c10::DispatchKey::CPU);
  register_unboxed<SignedEmptyStrided>(*find_op("aten::empty_strided"), c10::DispatchKey::CPU);
}

UnwrittenUpload::UnwrittenUpload(const Operands& operands) {
  const at::Tensor &target = *operands.front().tensor, &source = *operands.back().tensor;
  if (!target.is_cuda() || !source.is_cpu() || !can_have_marks(source) || !can_have_marks(target) ||
      has_marks(source)) {
    return;
  }
  SignedEnds ends = signed_ends(source);
  const auto is_erased = [&](size_t offset) {
    const auto* held = static_cast<const char*>(source.storage().data());
    return std::memcmp(held + offset, &kSignature, ends.length) != 0;
  };
  ends.offsets.erase(std::ranges::remove_if(ends.offsets, is_erased).begin(), ends.offsets.end());
  const auto flaw =
      ends.offsets.empty() ? nullptr : Flaw::make(Flaw::Kind::kUnwritten, nullptr, target);
  if (const c10::Storage bytes = flaw ? copy_bytes(source) : c10::Storage()) {
    for (const size_t offset : ends.offsets) {
      std::memset(static_cast<char*>(bytes.mutable_data()) + offset, 0xff, ends.length);  // NaN
    }
    flaw->host_site = origin_of(source).born;
    source_ = source.storage();
    set_host_shadow(source_, std::make_shared<Shadow>(bytes, flaw, source.scalar_type()));
  }
}

UnwrittenUpload::~UnwrittenUpload() {
  if (source_) {
    set_host_shadow(source_, nullptr);
  }
}

}  // namespace devcheck::sim
