#include "null_libraries.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "sim/platform/libraries.h"

namespace devcheck::referee {
namespace {

using sim::platform::address_of;
using Word = uintptr_t;

// An out-parameter, by its position among the integer and pointer arguments.
struct Output {
  int position;
  size_t bytes;
  int64_t value;  // -1 for a new handle
};

constexpr size_t kFunctions = 256, kArguments = 32, kBytesPerHandle = 256;
// Never destroyed, since PyTorch's destructors call us at exit.
auto& outputs = *new std::vector<std::vector<Output>>;
std::map<std::string, size_t, std::less<>> declared;

template <size_t kFunction, size_t... kPositions>
int fill_outputs(decltype(Word{kPositions})... given) {
  const std::array<Word, kArguments> arguments{given...};
  for (const Output& output : outputs[kFunction]) {
    if (auto* place = reinterpret_cast<void*>(arguments[output.position])) {
      const auto value =
          output.value >= 0 ? output.value : reinterpret_cast<int64_t>(calloc(1, kBytesPerHandle));
      std::memcpy(place, &value, output.bytes);
    }
  }
  return 0;
}

template <size_t... kFunction, size_t... kPositions>
auto make_fillers(std::index_sequence<kFunction...>, std::index_sequence<kPositions...>) {
  return std::array{address_of(fill_outputs<kFunction, kPositions...>)...};
}

// PyTorch asks cuDNN where a recurrent layer's weights go, and checks the answer.
struct TensorDescriptor {
  int dtype, dims;
  std::array<int, 8> sizes;
};
struct RnnDescriptor {
  int gates, directions, dtype, input, hidden, projected, layers;

  bool projects() const { return projected != 0 && projected != hidden; }
  int output() const { return projects() ? projected : hidden; }
  size_t element_bytes() const { return dtype == 0 ? 4 : dtype == 1 ? 8 : 2; }
  int matrices() const { return 2 * gates + projects(); }

  std::pair<int, int> shape(int layer, int matrix) const {
    if (matrix >= 2 * gates) {
      return {projected, hidden};
    }
    return {
        hidden, matrix >= gates      ? output()
                : layer < directions ? input
                                     : output() * directions};
  }

  // Each layer has its matrices and then its biases. Counted in elements.
  size_t offset(int layer, int matrix) const {
    size_t elements = static_cast<size_t>(layer) * 2 * gates * hidden;
    for (int i = 0; i < layer * matrices() + matrix; ++i) {
      const auto [rows, columns] = shape(i / matrices(), i % matrices());
      elements += static_cast<size_t>(rows) * columns;
    }
    return elements;
  }
};

int set_rnn(
    RnnDescriptor* rnn, int, int cell, int, int is_bidirectional, int, int dtype, int, int,
    int input, int hidden, int projected, int layers) {
  constexpr std::array kGates{1, 1, 4, 3};
  *rnn = {kGates.at(cell), 1 + is_bidirectional, dtype, input, hidden, projected, layers};
  return 0;
}

int get_weight_space(void*, const RnnDescriptor* rnn, size_t* bytes) {
  *bytes = rnn->offset(rnn->layers * rnn->directions, 0) * rnn->element_bytes();
  return 0;
}

int get_weights(
    void*, const RnnDescriptor* rnn, int layer, size_t, char* space, int matrix,
    TensorDescriptor* weight, char** weight_address, TensorDescriptor* bias, char** bias_address) {
  const auto [rows, columns] = rnn->shape(layer, matrix);
  if (weight_address != nullptr) {
    *weight = {rnn->dtype, 3, {1, rows, columns}};
    *weight_address = space + rnn->offset(layer, matrix) * rnn->element_bytes();
  }
  if (bias_address != nullptr) {
    *bias = {rnn->dtype, 3, {1, rows, 1}};
    *bias_address =
        space + (rnn->offset(layer, rnn->matrices()) + matrix * rows) * rnn->element_bytes();
  }
  return 0;
}

int get_tensor(const TensorDescriptor* tensor, int wanted, int* dtype, int* dims, int* sizes) {
  *dtype = tensor->dtype;
  *dims = tensor->dims;
  std::copy_n(tensor->sizes.begin(), std::min(wanted, tensor->dims), sizes);
  return 0;
}

// There is one engine for every graph; it needs no workspace and has no knobs or notes.
int get_backend_attribute(void*, int, int type, int64_t, int64_t* count, void* values) {
  constexpr int kInt64 = 3, kDescriptor = 15, kInt32 = 23;
  const size_t bytes = type == kInt64 ? 8 : type == kInt32 ? 4 : 0;
  if (count != nullptr) {
    *count = bytes != 0 || type == kDescriptor;
  }
  if (values != nullptr) {
    std::memset(values, 0, bytes);
  }
  return 0;
}

// Whether an engine takes integers is cuDNN's own verdict.
int set_backend_attribute(void*, int name, int, int64_t, const int* value) {
  constexpr int kTensorDataType = 901, kInt8 = 3, kInt32 = 4, kUInt8 = 6;
  guesses += name == kTensorDataType && (*value == kInt8 || *value == kInt32 || *value == kUInt8);
  return 0;
}

int get_sparse_sizes(void*, int64_t* rows, int64_t* columns, int64_t* count) {
  ++guesses;
  *rows = *columns = *count = 0;
  return 0;
}

}  // namespace

void* find_library_function(std::string_view symbol) {
  static const std::map<std::string_view, void*> written_out{
      {"cudnnSetRNNDescriptor_v8", address_of(set_rnn)},
      {"cudnnGetRNNWeightSpaceSize", address_of(get_weight_space)},
      {"cudnnGetRNNWeightParams", address_of(get_weights)},
      {"cudnnGetTensorNdDescriptor", address_of(get_tensor)},
      {"cusparseSpMatGetSize", address_of(get_sparse_sizes)},
      {"cudnnBackendSetAttribute", address_of(set_backend_attribute)},
      {"cudnnBackendGetAttribute", address_of(get_backend_attribute)}};
  static const auto fillers =
      make_fillers(std::make_index_sequence<kFunctions>(), std::make_index_sequence<kArguments>());
  if (const auto found = written_out.find(symbol); found != written_out.end()) {
    return found->second;
  }
  const auto found = declared.find(symbol);
  return found == declared.end() ? nullptr : fillers.at(found->second);
}

// `triples` holds the fields of `count` outputs. Functions with the same outputs share a stand-in.
extern "C" void referee_declare(const char* name, const int64_t* triples, size_t count) {
  static std::map<std::vector<int64_t>, size_t> shapes;
  const auto [shape, is_new] = shapes.try_emplace({triples, triples + 3 * count}, outputs.size());
  if (is_new) {
    outputs.emplace_back();
    for (size_t i = 0; i < 3 * count; i += 3) {
      outputs.back().push_back(
          {static_cast<int>(triples[i]), static_cast<size_t>(triples[i + 1]), triples[i + 2]});
    }
  }
  declared[name] = shape->second;
}

}  // namespace devcheck::referee
