// CUDA's ways of choosing among many: randperm and multinomial.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>

#include <cmath>

#include "sim/random/fills.h"
#include "sim/random/philox.h"

namespace devcheck::sim {

// CUDA sorts random keys, which are just long enough to be distinct nine times in ten. It then
// shuffles each run of equal ones.
void fill_permutation(const at::Tensor& self, const at::Generator& generator) {
  const int64_t count = self.numel();
  const auto n = static_cast<double>(count);
  const double bits = std::ceil(std::log2(n - (6 * n * n + 1) / (12 * std::log(0.9))));
  const int width = bits <= 32 ? 32 : 64;
  const at::Tensor keys = at::empty({count}, at::kLong);
  fill_integers(keys, UINT64_MAX >> (64 - width), INT64_MIN >> (64 - width), true, generator);
  if (bits < width) {
    keys.bitwise_and_(static_cast<int64_t>((uint64_t{1} << static_cast<int>(bits)) - 1));
  }
  const auto [sorted, order] = keys.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const int64_t* const key = sorted.const_data_ptr<int64_t>();
  int64_t* const place = order.mutable_data_ptr<int64_t>();
  const RandomState state = advance(generator, count);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    end =
        std::find_if(key + first, key + count, [&](int64_t it) { return it != key[first]; }) - key;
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
