#include "sim/calls/indexed.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/arange.h>

#include "sim/calls/host_ops.h"
#include "sim/calls/views.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {
namespace {

constexpr int64_t kMostIndices = 1 << 16;

// For each dimension of a tensor, the indices along it on the host, or nothing for all of them.
class Selection {
 public:
  Selection(const AccessScope& scope, const at::Tensor& self)
      : scope_(scope), self_(self), indices_(self.dim()) {}

  // Each returns false if it cannot tell.
  bool along(int64_t dim, const at::Tensor& index) {
    const at::Tensor host = on_host(index);
    if (!host.defined() || dim < -self_.dim() || dim >= self_.dim()) {
      return false;
    }
    indices_[c10::maybe_wrap_dim(dim, self_.dim())] = host;
    return true;
  }

  // As gather does: an element's other coordinates are those of its index.
  bool elementwise(int64_t dim, const at::Tensor& index) {
    if (index.dim() != self_.dim()) {
      return false;
    }
    for (int64_t each = 0; each < self_.dim() && index.numel() <= kMostIndices; ++each) {
      c10::DimVector sizes(self_.dim() - each, 1);
      sizes[0] = index.size(each);
      indices_[each] = at::arange(sizes[0], at::kLong).view(sizes);
    }
    return along(dim, index);
  }

  bool by_mask(int64_t first_dim, const at::Tensor& mask) {
    const at::Tensor host = on_host(mask);
    if (!host.defined() || mask.dim() == 0 || first_dim + mask.dim() > self_.dim() ||
        mask.sizes() != self_.sizes().slice(first_dim, mask.dim())) {
      return false;
    }
    std::ranges::move(host.nonzero().unbind(1), indices_.begin() + first_dim);
    return true;
  }

  bool by_list(c10::ArrayRef<c10::IValue> list) {
    int64_t dim = 0;
    for (const c10::IValue& member : list) {
      const at::Tensor index = member.isTensor() ? member.toTensor() : at::Tensor();
      const bool is_mask = index.defined() && index.itemsize() == 1;
      if (index.defined() && !(is_mask ? by_mask(dim, index) : along(dim, index))) {
        return false;
      }
      dim += is_mask ? index.dim() : 1;
    }
    return true;
  }

  std::shared_ptr<const Pieces> pieces() const {
    c10::DimVector piece_sizes(self_.sizes()), shape;
    for (const at::Tensor& index : indices_) {
      shape = index.defined() ? at::infer_size_dimvector(shape, index.sizes()) : shape;
    }
    if (c10::multiply_integers(shape) > kMostIndices) {
      return nullptr;
    }
    std::vector<int64_t> shifts(c10::multiply_integers(shape));
    for (int64_t dim = 0; dim < self_.dim(); ++dim) {
      const at::Tensor& given = indices_[dim];
      if (!given.defined()) {
        continue;
      }
      const at::Tensor index =
          (given.sizes() == shape ? given : given.expand(shape)).to(at::kLong).contiguous();
      const int64_t size = std::exchange(piece_sizes[dim], 1);
      const int64_t step = self_.stride(dim) * self_.element_size();
      const int64_t* value = index.const_data_ptr<int64_t>();
      for (int64_t& shift : shifts) {
        if (*value < -size || *value >= size) {
          return nullptr;
        }
        shift += (*value < 0 ? *value + size : *value) * step;
        ++value;
      }
    }
    const int64_t bytes = self_.element_size();
    const Region piece(self_.storage_offset() * bytes, bytes, piece_sizes, self_.strides());
    return piece.is_hull() ? nullptr : std::make_shared<Pieces>(Pieces{piece, std::move(shifts)});
  }

 private:
  at::Tensor on_host(const at::Tensor& index) const {
    if (!(is_plain_cuda(index) || is_plain_cpu(index)) || index.numel() > kMostIndices ||
        !c10::isIntegralType(index.scalar_type(), /*includeBool=*/true)) {
      return {};
    }
    const at::Tensor host = index.is_cuda() ? host_view_to_read(scope_, index) : index;
    return find_made_up(host.storage()) ? at::Tensor() : host;
  }

  const AccessScope& scope_;
  const at::Tensor& self_;
  c10::SmallVector<at::Tensor, 5> indices_;
};

}  // namespace

std::shared_ptr<const Pieces> indexed_pieces(
    const AccessScope& scope, const Rule& rule, c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& given = arguments[0].toTensor();
  if (!is_plain_cuda(given) || given.numel() == 0 || block_of(given.storage()) == nullptr) {
    return nullptr;
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const bool is_flat = rule.indexing == Indexing::kFlat;
  const at::Tensor self = is_flat && given.is_contiguous() ? given.view(-1) : given;
  Selection selection(scope, self);
  const auto select = [&] {
    switch (rule.indexing) {
      case Indexing::kSlices:
        return selection.along(arguments[1].toInt(), arguments[2].toTensor());
      case Indexing::kElements:
        return selection.elementwise(arguments[1].toInt(), arguments[2].toTensor());
      case Indexing::kList:
        return selection.by_list(arguments[1].toListRef());
      case Indexing::kMask:
        return arguments[1].toTensor().dim() == self.dim() &&
               selection.by_mask(0, arguments[1].toTensor());
      default:
        return (!is_flat || self.dim() == 1) && selection.along(0, arguments[1].toTensor());
    }
  };
  try {
    return select() ? selection.pieces() : nullptr;
  } catch (const c10::Error&) {  // the kernel will say what is wrong with the indices
    return nullptr;
  }
}

}  // namespace devcheck::sim
