// Finding writes of different values to one element. The CPU keeps the last, and CUDA any.
#include <ATen/ops/arange.h>

#include "sim/calls/views.h"
#include "sim/flaws/followed_call.h"

namespace devcheck::sim {

void FollowedCall::find_conflict() const {
  const bool takes_dim = traits_.is("scatter index_copy");
  const c10::IValue& source = given_[takes_dim ? 3 : 2];
  // The argument after the values asks for their sum, or for another reduction.
  const c10::IValue& next = given_[std::min<size_t>(takes_dim ? 4 : 3, given_.size() - 1)];
  if (!source.isTensor() || source.toTensor().numel() < 2 || next.isString() ||
      (next.isBool() && next.toBool()) || outputs_.size() != 1 || !outputs_[0].is_cuda() ||
      outputs_[0].numel() == 0 || outputs_[0].dim() == 0) {
    return;
  }
  c10::IValue indices = given_[takes_dim ? 2 : 1];
  bool may_repeat = false;
  map_tensors(indices, [&](const Tensor& each) {
    may_repeat |= each.numel() > 1 && each.itemsize() > 1;  // a mask names each element once
    return values_of(each);
  });
  if (!may_repeat) {
    return;
  }
  const auto read_back = [&](const Tensor& written) {
    return traits_.is("scatter")      ? written.gather(given_[1].toInt(), indices.toTensor())
           : traits_.is("index_copy") ? written.index_select(given_[1].toInt(), indices.toTensor())
           : traits_.is("put")        ? written.take(indices.toTensor())
                                      : written.index(indices.toOptionalTensorList());
  };
  const Tensor output = outputs_[0];
  try {
    const Tensor kept = read_back(values_of(output));
    Tensor given = values_of(source.toTensor());
    if (traits_.is("scatter") && given.dim() == kept.dim()) {
      given = given.as_strided(kept.sizes(), given.strides());
    }
    given = given.numel() == kept.numel() ? given.reshape(kept.sizes()) : given.expand_as(kept);
    if (source.toTensor().storage().is_alias_of(output.storage()) || kept.equal(given)) {
      return;
    }
    // Equal values that the CPU computed in different rows may differ in their last bits.
    const double tolerance = !given.is_floating_point() ? 0 : given.itemsize() > 2 ? 1e-5 : 1e-2;
    const Tensor is_lost =
        tolerance > 0 ? kept.isclose(given, tolerance, 0, true).logical_not_() : kept.ne(given);
    const auto flaw =
        is_lost.any().item<bool>() ? new_flaw(Flaw::Kind::kConflict, output) : nullptr;
    if (const c10::Storage bytes = flaw ? copy_bytes(output) : c10::Storage()) {
      const Tensor places = read_back(at::arange(output.numel(), at::kLong).view(output.sizes()));
      view_in(bytes, output).put_(places.masked_select(is_lost), given.masked_select(is_lost));
      set_shadow(output, std::make_shared<Shadow>(bytes, flaw, output.scalar_type()));
    }
  } catch (const c10::Error&) {  // the CPU can write a dtype that it cannot read back or compare
  }
}

}  // namespace devcheck::sim
