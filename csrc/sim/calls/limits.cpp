#include "sim/calls/limits.h"

#include <unordered_map>

#include "sim/access/capture.h"
#include "sim/core/reports.h"

namespace devcheck::sim::limits {

const c10::IValue& Call::operator[](std::string_view name) const {
  static const c10::IValue none;
  const auto position = schema.argumentIndexWithName(name);
  return position ? arguments[*position] : none;
}

int64_t Call::size_along_dim() const {
  const int64_t dim = (*this)["dim"].toInt(), rank = first().dim();
  return -rank <= dim && dim < rank ? first().size(dim) : 0;
}

void Call::refuse(
    const std::string& words, const std::string& problem, const std::string& hint) const {
  report_refusal(schema.name(), words, problem, hint);
}

void Call::fit_grid(int64_t count, const char* things, int64_t most) const {
  if (count > most) {
    refuse(
        "CUDA error: invalid configuration argument",
        c10::str("it has ", count, " ", things, ", and its CUDA kernel's grid takes ", most),
        c10::str("split the call into parts of at most ", most, " ", things));
  }
}

void Call::fit_int32(int64_t count, const char* things, const std::string& words) const {
  if (count > INT32_MAX) {
    refuse(
        words, c10::str("it has ", count, " ", things, ", and CUDA counts them in 32 bits"),
        c10::str("split the call into parts of fewer than 2^31 ", things));
  }
}

OfOp::OfOp(std::string_view op, c10::DispatchKey key, bool is_pointwise) {
  static const auto& by_op = *[] {
    auto* table = new std::unordered_map<std::string_view, std::vector<Check>>;
    for (const auto rows : {of_attention, of_counts, of_images, of_optimizers, of_ranks}) {
      for (const Limit& row : rows()) {
        if (row.first_release <= TORCH_VERSION_MINOR && TORCH_VERSION_MINOR <= row.last_release) {
          for (const std::string_view name : row.ops) {
            (*table)[name].push_back(row.check);
          }
        }
      }
    }
    return table;
  }();
  if (key != c10::DispatchKey::CUDA) {
    return;
  }
  if (is_pointwise) {
    checks_ = {check_unmerged_dims};
  } else if (const auto found = by_op.find(op.substr(op.find("::") + 2)); found != by_op.end()) {
    checks_ = found->second;
    holds_in_compiled_code_ = op.find("attention") != std::string_view::npos;
  }
}

void OfOp::check(const Call& call) const {
  const bool is_compiled = uploads_are_constants;
  if (holds_in_compiled_code_ || !is_compiled) {
    for (const Check each : checks_) {
      each(call);
    }
  }
}

std::string failed_check(const char* condition) {
  return c10::str(
      "Expected ", condition, " to be true, but got false.  (Could this error message be ",
      "improved?  If so, please report an enhancement request to PyTorch.)");
}

std::string failed_assert(const char* condition, const char* file, const char* more) {
  return c10::str(
      condition, " INTERNAL ASSERT FAILED at \"", file, "\", please report a bug to PyTorch. ",
      more);
}

}  // namespace devcheck::sim::limits
