#include "sim/calls/costs.h"

#include <ATen/Context.h>

#include <unordered_map>

#include "sim/calls/host_ops.h"
#include "sim/calls/views.h"
#include "sim/core/fork_safe.h"
#include "sim/storage/pinned.h"

namespace devcheck::sim {
namespace {

struct KnownCosts {
  std::unordered_map<std::string, Cost> by_call;
};

void add_to_key(std::string& key, int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

// Numbers such as a learning rate change from call to call, and do not change the time.
void add_to_key(std::string& key, const c10::IValue& argument) {
  if (argument.isTensor() && argument.toTensor().defined()) {
    for (const at::Tensor& part : dense_parts(argument.toTensor())) {
      const bool is_direct = part.is_cpu() && is_pinned(part.storage().data());
      key +=
          {'t', static_cast<char>(part.scalar_type()), static_cast<char>(part.get_device()),
           is_direct};
      for (int64_t dim = 0; dim < part.dim(); ++dim) {
        add_to_key(key, part.size(dim));
        add_to_key(key, part.stride(dim));
      }
    }
  } else if (argument.isList()) {
    for (const c10::IValue& member : argument.toListRef()) {
      add_to_key(key, member);
    }
  } else if (argument.isInt() || argument.isBool()) {
    add_to_key(key, argument.isInt() ? argument.toInt() : int64_t{argument.toBool()});
  } else if (argument.isDouble()) {
    key += static_cast<char>(argument.toDouble() == 0);
  }
  key += ',';
}

}  // namespace

CostOfCall::CostOfCall(const Rule& rule, c10::ArrayRef<c10::IValue> arguments) : rule_(rule) {
  key_.reserve(256);
  add_to_key(key_, reinterpret_cast<intptr_t>(&rule));
  for (const auto op : {at::Float32Op::MATMUL, at::Float32Op::CONV}) {
    key_ += static_cast<char>(at::globalContext().float32Precision(at::Float32Backend::CUDA, op));
  }
  for (const c10::IValue& argument : arguments) {
    add_to_key(key_, argument);
  }
  if (rule.wait == OpWait::kCopy && arguments[0].isTensor() && arguments[1].isTensor() &&
      arguments[0].toTensor().is_cuda() && is_plain_cpu(arguments[1].toTensor())) {
    note_upload(arguments[1].toTensor());
  }
  if (const Locked<KnownCosts> costs; costs->by_call.contains(key_)) {
    known_ = costs->by_call[key_];
    return;
  }
  arguments_ = arguments.vec();
}

Cost CostOfCall::given(c10::ArrayRef<c10::IValue> results) {
  if (!known_) {
    known_ = ask_for_cost(rule_, arguments_, results);
    Locked<KnownCosts>()->by_call.emplace(std::move(key_), *known_);
  }
  return *known_;
}

}  // namespace devcheck::sim
