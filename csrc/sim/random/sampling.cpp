// CUDA's ways of choosing among many: randperm and multinomial.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <span>

#include "sim/random/fills.h"
#include "sim/random/philox.h"

namespace devcheck::sim {
namespace {

// A stable sort by the lowest `bits`, which fills `places`. Random keys fall evenly into buckets,
// and then have only a step or two to go.
std::vector<uint64_t> sort_keys(std::span<const int64_t> keys, int bits, int64_t* places) {
  const uint64_t mask = UINT64_MAX >> (64 - bits);
  const int shift = std::max(0, bits - static_cast<int>(std::bit_width(keys.size())));
  std::vector<int64_t> starts((mask >> shift) + 2);
  for (const int64_t key : keys) {
    ++starts[((key & mask) >> shift) + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint64_t> sorted(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint64_t key = keys[i] & mask;
    const int64_t at = starts[key >> shift]++;
    sorted[at] = key;
    places[at] = static_cast<int64_t>(i);
  }
  for (size_t i = 1; i < sorted.size(); ++i) {
    for (size_t at = i; at > 0 && sorted[at - 1] > sorted[at]; --at) {
      std::swap(sorted[at - 1], sorted[at]);
      std::swap(places[at - 1], places[at]);
    }
  }
  return sorted;
}

}  // namespace

// CUDA sorts random keys, which are just long enough to be distinct nine times in ten. It then
// shuffles each run of equal ones.
void fill_permutation(const at::Tensor& self, const at::Generator& generator) {
  const int64_t count = self.numel();
  const auto n = static_cast<double>(count);
  const auto bits =
      static_cast<int>(std::ceil(std::log2(n - (6 * n * n + 1) / (12 * std::log(0.9)))));
  const int width = bits <= 32 ? 32 : 64;
  const at::Tensor drawn = at::empty({count}, at::kLong), order = at::empty_like(drawn);
  // Keys that are signed and whole sort as those that are unsigned and count from their least.
  const int64_t least = bits == width ? 0 : INT64_MIN >> (64 - width);
  fill_integers(drawn, UINT64_MAX >> (64 - width), least, /*are_wide=*/true, generator);
  int64_t* const place = order.mutable_data_ptr<int64_t>();
  const std::vector<uint64_t> key =
      sort_keys({drawn.const_data_ptr<int64_t>(), size_t(count)}, bits, place);
  const RandomState state = advance(generator, count);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && key[end] == key[first]) {
      ++end;
    }
    for (uint64_t last = end - first - 1, used = 0; last > 0; --last, ++used) {
      const uint32_t word = philox(state, {uint64_t(first), used / 4})[used % 4];
      std::swap(place[first + last], place[first + word % (last + 1)]);
    }
  }
  self.copy_(order);
}

at::Tensor sample_categories(
    const at::Tensor& weights, int64_t count, bool replaces, const at::Generator& generator) {
  if (!replaces || count == 1) {
    const at::Tensor waits = at::empty_like(weights);
    fill_exponential(waits, 1, generator);
    const at::Tensor scores = weights.div(waits);
    return count == 1 ? scores.argmax(-1, /*keepdim=*/true) : std::get<1>(scores.topk(count));
  }
  constexpr int64_t kBlock = 128, kGridHeight = 65535;
  const at::Tensor bounds = weights.div(weights.sum(-1, /*keepdim=*/true)).cumsum(-1).contiguous();
  c10::DimVector sizes(weights.sizes());
  sizes.back() = count;
  const at::Tensor draws = at::empty(sizes, at::kFloat);
  const int64_t rows = draws.numel() / count, row_threads = (count + kBlock - 1) / kBlock * kBlock;
  const RandomState state = advance(generator, 4 * ((rows - 1) / kGridHeight + 1));
  float* to = draws.mutable_data_ptr<float>();
  PhiloxBatch batch;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < count; first += PhiloxBatch::kSize) {
      const int64_t length = std::min(PhiloxBatch::kSize, count - first);
      const uint64_t thread = row % kGridHeight * row_threads + first;
      batch.fill(state, {thread, uint64_t(row / kGridHeight)}, {1, 0}, length);
      to = std::transform(
          batch.words[0].begin(), batch.words[0].begin() + length, to,
          [](uint32_t word) { return unit(word); });
    }
  }
  // The last bound may fall short of 1.
  return at::searchsorted(bounds, draws.to(bounds.scalar_type()).minimum(bounds.slice(-1, -1)));
}

}  // namespace devcheck::sim
