#include "sim/calls/first_calls.h"

#include <ATen/Context.h>
#include <c10/util/hash.h>

#include <unordered_set>

#include "sim/access/capture.h"
#include "sim/access/scope.h"
#include "sim/storage/accounts.h"
#include "sim/storage/workspaces.h"

namespace devcheck::sim {
namespace {

struct ChosenAlgorithms {
  std::unordered_set<size_t> problems;
};

// With cudnn.benchmark, it times its algorithms for each new problem.
template <size_t kInput>
void choose_algorithm(c10::ArrayRef<c10::IValue> arguments, c10::DeviceIndex device) {
  const at::Tensor &input = arguments[kInput].toTensor(),
                   &weight = arguments[kInput + 1].toTensor();
  if (!goes_to_cudnn(input, weight)) {
    return start_blas(device, /*is_certain=*/false);
  }
  const size_t problem = c10::get_hash(kInput, input.sizes(), weight.sizes(), input.itemsize());
  const auto capture = at::globalContext().benchmarkCuDNN() ? capture_on(device) : nullptr;
  if (capture && !Uncounted::is_on() && !Locked<ChosenAlgorithms>()->problems.contains(problem)) {
    refuse_in_capture(capture, Refusal::kAutotuning, AccessScope::outermost()->op());
  }
  const bool is_new = Locked<ChosenAlgorithms>()->problems.insert(problem).second;
  if (is_new && at::globalContext().benchmarkCuDNN() && capture_count == 0) {
    empty_caches();  // as PyTorch does, to be rid of the trials' workspaces
  }
}

}  // namespace

bool goes_to_cudnn(const at::Tensor& input, const at::Tensor& weight) {
  const bool is_depthwise =
      weight.dim() > 2 && input.dim() == weight.dim() && weight.size(1) == 1 && input.size(1) > 1;
  return at::globalContext().userEnabledCuDNN() && !is_depthwise;
}

void start_blas(c10::DeviceIndex device, bool is_certain) {
  if (is_certain && capture_count > 0 && !has_blas_handle(device)) {
    forbid_unsafe_call(device, Refusal::kFirstBlasCall, AccessScope::outermost()->op());
  }
  create_blas_handle(device);
}

FirstCall find_first_call(const std::string& op) {
  if (op == "aten::convolution" || op == "aten::_convolution") {
    return choose_algorithm<0>;
  }
  if (op == "aten::convolution_backward") {
    return choose_algorithm<1>;
  }
  const auto is_in_name = [&](const char* word) { return op.find(word) != std::string::npos; };
  constexpr std::array kMayUseBlas{"linalg_",   "cholesky", "triangular",  "geqrf",
                                   "::lu_",     "addbmm",   "vdot",        "cdist",
                                   "slow_conv", "_mm",      "_multi_head", "_transformer"};
  return std::ranges::any_of(kMayUseBlas, is_in_name) && !is_in_name("vector_norm")
             ? +[](c10::ArrayRef<c10::IValue>,
                   c10::DeviceIndex device) { start_blas(device, false); }
             : nullptr;
}

}  // namespace devcheck::sim
