// Real indices are held to their range, also where the kernel that would check them is skipped.
#include "sim/shapes/host_call.h"

namespace devcheck::sim {
namespace {

enum class Extent { kAlongDim, kRows, kClasses, kElements, kOutputPlane };

struct IndexCheck {
  std::vector<std::string_view> ops;  // without a trailing underscore
  const char* argument;
  Extent extent;
  bool counts_from_the_end;
  // Around the index, in the CPU's words, by which errors/device_asserts.py knows the check.
  const char* before = "index ";
  const char* after = " is out of bounds";
};

const IndexCheck* find_index_check(std::string_view name) {
  using enum Extent;
  static const auto& checks = *new std::vector<IndexCheck>{
      {{"index_select", "gather", "scatter", "scatter_add", "scatter_reduce", "index_add",
        "index_copy", "index_reduce"},
       "index",
       kAlongDim,
       false},
      {{"index_fill"}, "index", kAlongDim, true},
      {{"take", "put"}, "index", kElements, true, "out of range: tried to access index ", ""},
      {{"embedding"}, "indices", kRows, false},
      {{"embedding_renorm"}, "indices", kRows, true, "index ", " out of range"},
      {{"_embedding_bag", "_embedding_bag_forward_only"},
       "indices",
       kRows,
       false,
       "index ",
       " is outside the valid range"},
      {{"max_unpool2d", "max_unpool3d"}, "indices", kOutputPlane, false, "invalid max index ", ""},
      {{"nll_loss_forward", "nll_loss2d_forward"}, "target", kClasses, false, "Target "},
      {{"multi_margin_loss"}, "target", kClasses, false, "target out of range: ", ""},
      {{"multilabel_margin_loss_forward"}, "target", kClasses, true, "Target "}};
  name.remove_suffix(name.ends_with('_'));
  const auto found = std::ranges::find_if(
      checks, [&](const IndexCheck& it) { return std::ranges::count(it.ops, name) > 0; });
  return found != checks.end() ? &*found : nullptr;
}

bool holds_real_indices(const at::Tensor& tensor) {
  return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false) && !find_made_up(tensor);
}

void check_range(const at::Tensor& indices, int64_t size, const IndexCheck& check) {
  if (indices.numel() == 0) {
    return;
  }
  for (const at::Tensor& extreme : {indices.min(), indices.max()}) {
    const auto index = extreme.item<int64_t>();
    TORCH_CHECK_INDEX(
        (check.counts_from_the_end ? -size : 0) <= index && index < size, check.before, index,
        check.after, " for a dimension of size ", size);
  }
}

// As in self[indices].
void check_subscripts(const at::Tensor& self, c10::ArrayRef<c10::IValue> indices) {
  int64_t dim = 0;
  for (const c10::IValue& member : indices) {
    const at::Tensor index = member.isTensor() ? member.toTensor() : at::Tensor();
    const bool is_mask =
        index.defined() && (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
    if (index.defined() && !is_mask && holds_real_indices(index) && dim < self.dim()) {
      check_range(index, self.size(dim), {.counts_from_the_end = true});
    }
    dim += is_mask ? index.dim() : 1;
  }
}

}  // namespace

void HostCall::check_indices() const {
  if (name_ == "index" || name_.starts_with("index_put") || name_ == "_index_put_impl_") {
    return check_subscripts(arguments_[0].toTensor(), arguments_[1].toListRef());
  }
  if (name_.starts_with("masked_scatter") && rule_.parameters[2].name == "source") {
    const Tensor &self = arguments_[0].toTensor(), &mask = arguments_[1].toTensor();
    TORCH_CHECK(
        find_made_up(mask) || mask.numel() == 0 ||
            self.numel() / mask.numel() * count_true(mask) <= arguments_[2].toTensor().numel(),
        "Number of elements of source < number of ones in mask");
  }
  const IndexCheck* check = find_index_check(name_);
  if (check == nullptr || !holds_real_indices(argument(check->argument).toTensor())) {
    return;
  }
  const Tensor& self = arguments_[0].toTensor();
  const auto extent = [&]() -> int64_t {
    switch (self.dim() == 0 ? Extent::kElements : check->extent) {
      case Extent::kAlongDim:
        return self.size(argument("dim").toInt());
      case Extent::kRows:
        return self.size(0);
      case Extent::kClasses:
        return self.size(self.dim() > 1);
      case Extent::kOutputPlane:
        return c10::multiply_integers(argument("output_size").toDimVector());
      default:
        return self.numel();
    }
  };
  const Tensor indices = argument(check->argument).toTensor();
  const c10::IValue ignored = argument("ignore_index");
  check_range(
      ignored.isInt() ? indices.masked_select(indices.ne(ignored.toInt())) : indices, extent(),
      *check);
}

}  // namespace devcheck::sim
