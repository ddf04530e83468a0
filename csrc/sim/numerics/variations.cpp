#include "sim/numerics/variations.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randperm.h>

#include "sim/calls/first_calls.h"
#include "sim/calls/views.h"
#include "sim/numerics/rounding.h"

namespace devcheck::sim {
namespace {

using Order = Variation::Order;
using GivenArguments = c10::ArrayRef<c10::IValue>;

std::atomic<uint64_t> orders_drawn{0};

at::Tensor shuffle_of(int64_t count, const VariedCall& call, const at::Tensor& like) {
  const at::Generator generator = at::detail::createCPUGenerator(*call.order);
  return at::randperm(count, generator, at::kLong).to(like.device());
}

// A sum that is linear in one argument is taken in two parts, which changes its order. An element
// with one term stays as it is. `varied` has a bit for each result that is such a sum.
void sum_in_two_parts(VariedCall& call, size_t position, unsigned varied, int beta = -1) {
  const at::Tensor terms =
      call.arguments[position].isTensor() ? call.tensor(position) : at::Tensor();
  if (!call.order || !terms.defined() || has_parts(terms) || call.is_in_place) {
    return call.run(&call.arguments);
  }
  const at::Tensor is_first = at::empty(terms.sizes(), at::kBool)
                                  .random_(at::detail::createCPUGenerator(*call.order))
                                  .to(terms.device());
  c10::Stack first = call.arguments, second = call.arguments;
  first[position] = terms.clone().masked_fill_(is_first.logical_not(), 0);
  second[position] = terms.clone().masked_fill_(is_first, 0);
  if (beta >= 0) {
    second[beta] = 0;
  }
  call.run(&first);
  call.run(&second);
  if (varied + 1 < 1u << first.size()) {
    call.run(&call.arguments);
  } else {
    call.arguments = first;
  }
  for (size_t i = 0; i < first.size(); ++i) {
    if ((varied >> i & 1) != 0 && first[i].toTensor().defined()) {
      call.arguments[i] = first[i].toTensor().add_(second[i].toTensor());
    }
  }
}

// For (self, dim, index, source). An invalid call is left as it is, so that it fails as it would.
void shuffle_sources(VariedCall& call) {
  const at::Tensor index = call.tensor(2);
  at::Tensor source = call.tensor(3);
  const int64_t dim = call.arguments[1].toInt();
  if (call.order && index.numel() > 1 && -source.dim() <= dim && dim < source.dim() &&
      (index.dim() == 1 || index.dim() == source.dim())) {
    const int64_t index_dim = index.dim() == 1 ? 0 : dim, count = index.size(index_dim);
    if (count == source.size(dim) || (count < source.size(dim) && index.dim() > 1)) {
      const at::Tensor shuffle = shuffle_of(count, call, source);
      call.arguments[2] = index.index_select(index_dim, shuffle);
      call.arguments[3] = source.index_select(dim, shuffle);
    }
  }
  call.run(&call.arguments);
}

// For an index and a source, one after the other, that are taken as flat.
template <size_t kIndex>
void shuffle_pairs(VariedCall& call) {
  const at::Tensor index = call.tensor(kIndex);
  const c10::IValue source = call.arguments[kIndex + 1];
  if (call.order && source.isTensor() && source.toTensor().defined() &&
      source.toTensor().sizes() == index.sizes() && index.numel() > 1) {
    const at::Tensor shuffle = shuffle_of(index.numel(), call, index).view(index.sizes());
    call.arguments[kIndex] = index.take(shuffle);
    call.arguments[kIndex + 1] = source.toTensor().take(shuffle);
  }
  call.run(&call.arguments);
}

// For x[rows, columns] = values, with one value for each pair.
void shuffle_assignment(VariedCall& call) {
  const at::Tensor values = call.tensor(2);
  const auto is_one_for_each = [&](const c10::IValue& it) {
    return it.isTensor() && it.toTensor().defined() && it.toTensor().is_cuda() &&
           it.toTensor().itemsize() > 1 && it.toTensor().sizes().equals(values.size(0));
  };
  const auto indices = call.arguments[1].toListRef();
  if (call.order && values.dim() > 0 && values.is_cuda() &&
      values.dim() + static_cast<int64_t>(indices.size()) == call.tensor(0).dim() + 1 &&
      std::ranges::all_of(indices, is_one_for_each)) {
    const at::Tensor shuffle = shuffle_of(values.size(0), call, values);
    for (const size_t position : {1, 2}) {
      map_tensors(call.arguments[position], [&](const at::Tensor& tensor) {
        return tensor.index_select(0, shuffle);
      });
    }
  }
  call.run(&call.arguments);
}

// For an op that gives values and their indices along its third argument.
void shuffle_ties(VariedCall& call) {
  const at::Tensor self = call.tensor(0);
  const int64_t dim = call.arguments[2].toInt();
  if (!call.order || dim < -self.dim() || dim >= self.dim() || self.numel() == 0) {
    return call.run(&call.arguments);
  }
  const at::Tensor shuffle = shuffle_of(self.size(dim), call, self);
  call.arguments[0] = self.clone().copy_(self.index_select(dim, shuffle));
  call.run(&call.arguments);
  call.tensor(1).copy_(shuffle.take(call.tensor(1)));
}

// Deterministic mode picks another kernel, or refuses the op unless it only warns.
Order unless_deterministic(Order order, bool is_refused) {
  return at::globalContext().deterministicAlgorithms() && !is_refused ? Order::kFixed : order;
}

Order atomic_if(bool is_atomic, const c10::IValue& terms, bool is_refused) {
  const bool is_inexact = terms.isTensor() && terms.toTensor().defined() &&
                          (terms.toTensor().is_floating_point() || terms.toTensor().is_complex());
  return unless_deterministic(is_atomic && is_inexact ? Order::kAtomic : Order::kFixed, is_refused);
}

Order fixed(GivenArguments, bool) {
  return Order::kFixed;
}

template <size_t kTerms>
Order atomic(GivenArguments arguments, bool is_refused) {
  return atomic_if(true, arguments[kTerms], is_refused);
}

Order atomic_if_refused(GivenArguments arguments, bool is_refused) {
  return atomic_if(is_refused, arguments[0], is_refused);
}

Order any_order(GivenArguments, bool) {
  return unless_deterministic(Order::kAny, false);
}

Order order_of_put(GivenArguments arguments, bool is_refused) {
  return arguments[3].toBool() ? atomic<2>(arguments, is_refused) : any_order(arguments, false);
}

// CUDA sorts the indices of a sum first.
Order order_of_assignment(GivenArguments arguments, bool) {
  return arguments[3].toBool() ? Order::kFixed : any_order(arguments, false);
}

Order order_of_sort(GivenArguments arguments, bool) {
  return arguments[1].toOptional<bool>().value_or(false) ? Order::kFixed
                                                         : any_order(arguments, false);
}

Order order_of_convolution(GivenArguments arguments, bool) {
  const bool is_free = !at::globalContext().deterministicCuDNN() &&
                       goes_to_cudnn(arguments[1].toTensor(), arguments[2].toTensor());
  return is_free ? any_order(arguments, false) : Order::kFixed;
}

// Blocks of keys add to the queries' gradient. Two give one sum in either order.
Order order_of_attention(GivenArguments arguments, bool) {
  const at::Tensor& key = arguments[2].toTensor();
  return atomic_if(
      key.dim() == 4 && key.size(2) > 256, arguments[0],
      at::globalContext().deterministicAlgorithmsWarnOnly());
}

// cub's blocks take their totals from whichever of their predecessors are done.
Order order_of_scan(GivenArguments arguments, bool) {
  const at::Tensor& self = arguments[0].toTensor();
  const bool is_one_long_row =
      self.numel() > 8192 && std::ranges::count(self.sizes(), self.numel()) &&
      arguments[1].toInt() >= -self.dim() && arguments[1].toInt() < self.dim() &&
      self.size(arguments[1].toInt()) > 1;
  return atomic_if(is_one_long_row, arguments[0], false);
}

template <size_t kFirst>
void vary_product(VariedCall& call) {
  multiply_as_on_gpu(call, kFirst);
}

template <size_t kFirst>
void vary_sparse_product(VariedCall& call) {
  sum_in_two_parts(call, kFirst + 1, 1, kFirst > 0 ? 3 : -1);
}

void vary_gradient(VariedCall& call) {
  sum_in_two_parts(call, 0, 1);
}

void vary_convolution(VariedCall& call) {
  round_for_cudnn(call, 2);
  call.run(&call.arguments);
}

void vary_convolution_backward(VariedCall& call) {
  round_for_cudnn(call, 3);
  sum_in_two_parts(call, 0, 0b011);
}

template <bool kMultiplies>
void vary_scan(VariedCall& call) {
  scan_as_on_gpu(call, kMultiplies);
}

}  // namespace

Variation find_variation(const c10::FunctionSchema& schema, c10::DispatchKey key) {
  using Table = std::map<std::string_view, Variation>;
  static const auto& dense = *new Table{
      {"mm", {vary_product<0>, fixed}},
      {"bmm", {vary_product<0>, fixed}},
      {"addmm", {vary_product<1>, fixed}},
      {"baddbmm", {vary_product<1>, fixed}},
      {"addbmm", {vary_product<1>, fixed}},
      {"convolution", {vary_convolution, fixed}},
      {"_convolution", {vary_convolution, fixed}},
      {"convolution_backward", {vary_convolution_backward, order_of_convolution}},
      {"cumsum", {vary_scan<false>, order_of_scan}},
      {"cumprod", {vary_scan<true>, fixed}},
      {"index_add", {shuffle_sources, atomic<3>}},
      {"index_reduce", {shuffle_sources, atomic<3>}},
      {"scatter_add", {shuffle_sources, atomic<3>}},
      {"scatter.reduce", {shuffle_sources, atomic<3>}},
      {"scatter_reduce.two", {shuffle_sources, atomic<3>}},
      {"scatter.src", {shuffle_sources, any_order}},
      {"index_copy", {shuffle_sources, any_order}},
      {"_index_put_impl", {shuffle_assignment, order_of_assignment}},
      {"put", {shuffle_pairs<1>, order_of_put}},
      {"bincount", {shuffle_pairs<0>, atomic<1>}},
      {"topk", {shuffle_ties, any_order}},
      {"sort.stable", {shuffle_ties, order_of_sort}},
      {"reflection_pad2d_backward", {vary_gradient, atomic<0>}},
      {"_scaled_dot_product_flash_attention_backward", {vary_gradient, order_of_attention}},
      {"_scaled_dot_product_efficient_attention_backward", {vary_gradient, order_of_attention}},
      {"_scaled_dot_product_cudnn_attention_backward", {vary_gradient, order_of_attention}}};
  static const auto& sparse = *new Table{
      {"mm", {vary_sparse_product<0>, any_order}},
      {"bmm", {vary_sparse_product<0>, any_order}},
      {"addmm", {vary_sparse_product<1>, any_order}},
      {"addmv", {vary_sparse_product<1>, any_order}}};
  std::string name = schema.name().substr(schema.name().find("::") + 2);
  if (name.ends_with('_')) {
    name.pop_back();
  }
  // Of the out= forms, only products vary.
  const std::string& overload = schema.overload_name();
  const bool has_out = !schema.arguments().empty() && schema.arguments().back().is_out();
  if (has_out && !(overload == "out" && name.ends_with("mm"))) {
    return {};
  }
  const bool is_dense = key == c10::DispatchKey::CUDA;
  const Table& table = is_dense ? dense : sparse;
  const auto found = table.find(has_out || overload.empty() ? name : name + "." + overload);
  if (found != table.end()) {
    return key != c10::DispatchKey::NestedTensorCUDA ? found->second : Variation{};
  }
  // The kernels that deterministic mode refuses are listed with the verdicts.
  const bool is_gradient = is_dense && name.ends_with("_backward") && !schema.is_mutable() &&
                           schema.arguments()[0].name().starts_with("grad") &&
                           !name.starts_with("_ctc");
  return is_gradient ? Variation{vary_gradient, atomic_if_refused} : Variation{};
}

uint64_t next_order() {
  return ++orders_drawn * 0x9E3779B97F4A7C15 >> 32;
}

void restart_orders() {
  orders_drawn = 0;
}

}  // namespace devcheck::sim
